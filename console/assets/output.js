// Follows a job's output, which is a row of numbered objects of which the first empty one is the last.

import { get, optional, redact, send, url } from "./api.js";
import { h } from "./dom.js";
import { card, empty, muted, status } from "./widgets.js";

/** Earlier output is skipped, or dropped, so that the page stays quick. */
const MAX_BYTES = 512 << 10;

/** Each with its path, and with where it starts and ends in the whole output. */
async function partsOf(uri) {
  const [, bucket, prefix] = /^gs:\/\/([^/]+)\/(.*)$/s.exec(uri);
  const [objects, parts] = [url`storage/v1/b/${bucket}/o`, []];
  let page;
  do {
    page = await optional(get(objects + url`?prefix=${prefix}.&pageToken=${page?.nextPageToken ?? ""}`));
    for (const { name, size } of page?.items ?? []) {
      const start = parts.at(-1)?.end ?? 0;
      parts.push({ path: objects + url`/${name}`, start, end: start + Number(size) });
    }
  } while (page?.nextPageToken);
  return parts;
}

export class Output {
  text = "";
  #offset = 0;
  #decoder = new TextDecoder();
  #follows = true;

  async read(uri) {
    if (!uri || this.hasEnded) return;
    const parts = await partsOf(uri);
    if (parts.length === 0) return;
    const last = parts.at(-1);
    const from = Math.max(this.#offset, last.end - MAX_BYTES);
    const fetchPart = async ({ path, start, end }) => {
      const headers = { range: `bytes=${Math.max(from - start, 0)}-${end - start - 1}` };
      return (await send("GET", `${path}?alt=media`, { headers })).arrayBuffer();
    };
    const news = await Promise.all(parts.filter(({ start, end }) => end > Math.max(from, start)).map(fetchPart));
    this.hasEnded = last.start === last.end;
    if (news.length === 0) return;
    const text = this.text + news.map((bytes) => this.#decoder.decode(bytes, { stream: true })).join("");
    this.isCut ||= from > this.#offset || text.length > MAX_BYTES;
    [this.text, this.#offset, this.shown] = [text.slice(-MAX_BYTES), last.end, null];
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
