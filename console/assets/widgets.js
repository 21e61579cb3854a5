// The parts that pages are made of.

import { h } from "./dom.js";
import { NONE, sentence } from "./format.js";

const TONES = {
  good: ["SUCCEEDED", "DONE", "ACTIVE"],
  bad: ["FAILED", "ERROR", "ATTEMPT_FAILURE", "ERROR_DUE_TO_UPDATE"],
  idle: ["CANCELLED", "STOPPED", "TERMINATED", "UNFINISHED", "UNKNOWN"],
};

export function status(state, tone) {
  const found = tone ?? Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "busy";
  return h("span", { class: `status ${found}` }, sentence(state));
}

export const muted = (text) => h("span", { class: "muted" }, text);

export const chip = (text, tone = "") => h("span", { class: `chip ${tone}` }, text);

export const engine = (isLightning) => (isLightning ? chip("Lightning", "lightning") : muted("Standard"));

export const enabled = (isOn) => (isOn ? chip("Enabled", "native") : muted("Disabled"));

/** A setting's name, which wraps only after its dots. */
export const dotted = (name) =>
  h(
    "code",
    null,
    name.split(/(?<=\.)/).map((part) => [part, h("wbr")]),
  );

export const code = (text) => h("pre", { class: "code", tabindex: 0 }, text);

export const notice = (tone, ...content) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "note" }, content);

export const empty = (title, ...content) =>
  h("div", { class: "empty" }, h("img", { src: "console/icon.svg", alt: "" }), h("h2", null, title), content);

export const skeleton = () =>
  h(
    "div",
    { class: "skeleton", role: "status", "aria-label": "Loading" },
    [1, 2, 3, 4].map(() => h("div")),
  );

export function meter(part, whole, label, tone = "") {
  const percent = whole ? Math.min((100 * part) / whole, 100) : 0;
  const bar = h("span", { class: `meter ${tone}` }, h("span", { style: { width: `${percent.toFixed(1)}%` } }));
  return h("span", { class: "metered" }, bar, label);
}

/** `trail` holds a [text, link] for each page above this one. */
export function heading({ title, trail = [], badge, actions }) {
  const crumbs = trail.map(([text, href]) => h("a", { href }, text));
  return h(
    "div",
    { class: "heading" },
    h(
      "div",
      null,
      trail.length > 0 && h("nav", { class: "trail", "aria-label": "Breadcrumb" }, crumbs),
      h("div", { class: "title" }, h("h1", null, title), badge),
    ),
    h("div", { class: "actions" }, actions),
  );
}

export const tabs = (label, links) =>
  h(
    "nav",
    { class: "tabs", "aria-label": label },
    links.map(([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "page" }, text)),
  );

export const card = (title, content, aside) =>
  h(
    "section",
    { class: "card", "data-key": title || "card" },
    title && h("header", null, h("h2", null, title), aside),
    content,
  );

/** Pairs without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );

export const figures = (pairs) =>
  h(
    "dl",
    { class: "figures" },
    pairs.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))),
  );

/** Each column is [title, cell(row), class]. With `href`, the first cell is a link, and a click on the row follows it. */
export function table(columns, rows, { href, key } = {}) {
  const line = (row) => {
    const cell = ([, value, kind], index) => {
      const content = value(row) ?? NONE;
      return h("td", { class: kind }, index === 0 && href ? h("a", { href: href(row) }, content) : content);
    };
    const follow = (event) => {
      if (!event.target.closest("a, button") && getSelection().isCollapsed) location.hash = href(row);
    };
    const attributes = { "data-key": (key ?? href)?.(row), class: href && "linked", onclick: href && follow };
    return h("tr", attributes, columns.map(cell));
  };
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const head = h("thead", null, h("tr", null, titles));
  return h("div", { class: "scroll" }, h("table", null, head, h("tbody", null, rows.map(line))));
}

const PAGE_ROWS = 50;

/** A table with a filter above it, shown a page at a time. `text(row)` is what the filter searches. */
export function browser(view, { noun, columns, rows, text, href, key, tools, nothing }) {
  const { filter = "", shown = PAGE_ROWS } = view.state;
  const words = filter.toLowerCase().split(/\s+/);
  const found = rows.filter((row) => words.every((word) => text(row).toLowerCase().includes(word)));
  const search = h("input", {
    type: "search",
    id: "filter",
    placeholder: `Filter ${noun}`,
    "aria-label": `Filter ${noun}`,
    "aria-keyshortcuts": "/",
    value: filter,
    oninput: (event) => view.set({ filter: event.target.value }),
  });
  const more = h("button", { onclick: () => view.set({ shown: shown + 4 * PAGE_ROWS }) }, "Show more");
  return card("", [
    h("div", { class: "toolbar" }, search, tools, muted(`${Math.min(found.length, shown)} of ${rows.length}`)),
    rows.length === 0 && nothing,
    rows.length > 0 && found.length === 0 && empty(`No ${noun} match the filter`),
    found.length > 0 && table(columns, found.slice(0, shown), { href, key }),
    found.length > shown && h("div", { class: "more" }, more),
  ]);
}

let toastTimer;

export function toast(text, tone = "") {
  const element = document.getElementById("toast");
  element.replaceChildren(h("div", { class: tone }, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), tone ? 10000 : 4000);
}

/** A button that asks before it calls `run`, with the values of any `fields`. A refusal shows in the dialog. */
export function action(view, { label, question, danger, fields, run, done }) {
  const open = () => {
    const problem = h("div");
    const submit = async (event) => {
      event.preventDefault();
      try {
        await run(Object.fromEntries(new FormData(event.target)));
        dialog.close();
        toast(done);
        view.refresh();
      } catch (error) {
        problem.replaceChildren(notice("bad", error.message));
      }
    };
    const buttons = [
      h("button", { type: "button", onclick: () => dialog.close() }, "Back"),
      h("button", { class: danger ? "primary danger" : "primary" }, label),
    ];
    const content = [h("h2", null, question), fields?.(), problem, h("div", { class: "actions" }, buttons)];
    const dialog = h("dialog", { "aria-label": label }, h("form", { onsubmit: submit }, content));
    dialog.addEventListener("close", () => dialog.remove());
    document.body.append(dialog);
    dialog.showModal();
  };
  return h("button", { class: danger && "danger", "data-key": label, onclick: open }, label);
}

export const field = (label, control, hint) =>
  h("label", { class: "field", "data-key": label }, h("span", null, label), control, hint && h("small", null, hint));
