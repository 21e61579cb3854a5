// Follows a job's output, which is a row of numbered objects of which the first empty one is the last.

import { optional, redact, send, url } from "./api.js";
import { h } from "./dom.js";
import { card, empty, muted, status } from "./widgets.js";

/** Earlier output is skipped, or dropped, so that the page stays quick. */
const MAX_BYTES = 512 << 10;

export function objectPath(uri) {
  const [, bucket, name] = /^gs:\/\/([^/]+)\/(.*)$/s.exec(uri);
  return url`storage/v1/b/${bucket}/o/${name}`;
}

export class Output {
  text = "";
  #part = 0;
  #offset = 0;
  #decoder = new TextDecoder();
  #follows = true;

  async #size(uri, part) {
    const path = objectPath(`${uri}.${String(part).padStart(9, "0")}`);
    const object = await optional(send("GET", path).then((response) => response.json()));
    return object && { path, size: Number(object.size) };
  }

  async read(uri) {
    while (uri && !this.hasEnded) {
      // Asked first, because a part is whole only once the next one exists.
      const next = await this.#size(uri, this.#part + 1);
      const part = await this.#size(uri, this.#part);
      if (!part) return;
      this.hasEnded = part.size === 0;
      if (part.size > this.#offset) {
        const from = Math.max(this.#offset, part.size - MAX_BYTES);
        const headers = { range: `bytes=${from}-${part.size - 1}` };
        const bytes = await (await send("GET", `${part.path}?alt=media`, { headers })).arrayBuffer();
        const text = this.text + this.#decoder.decode(bytes, { stream: true });
        this.isCut ||= from > this.#offset || text.length > MAX_BYTES;
        [this.text, this.#offset, this.shown] = [text.slice(-MAX_BYTES), part.size, null];
      }
      if (!next) return;
      [this.#part, this.#offset] = [this.#part + 1, 0];
    }
  }

  render(isActive) {
    if (!this.text) return card("Output", empty(isActive ? "Waiting for output" : "There is no output"));
    const onscroll = ({ target }) => {
      this.#follows = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
    };
    this.shown ??= redact(this.text.replace(/\x1b\[[0-9;]*m/g, ""));
    const notes = [this.isCut && muted("Only the end is shown."), isActive && !this.hasEnded && status("LIVE")];
    const text = h("pre", { class: "code output", tabindex: 0, role: "log", "aria-live": "off", onscroll }, this.shown);
    return card("Output", text, h("div", { class: "actions" }, notes));
  }

  /** Stays at the end, unless the reader has scrolled up. */
  scroll() {
    const element = document.querySelector(".output");
    if (element && this.#follows) element.scrollTop = element.scrollHeight;
  }
}
