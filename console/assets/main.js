// The frame around the pages, and the loop that keeps the current one fresh.
//
// A page is { title, load, render, once }. `load()` fetches its data, again and again unless `once`, and
// `render(data)` builds its elements from that and from `view.state`.

import { about, token } from "./api.js";
import { h, patch } from "./dom.js";
import * as driver from "./driver.js";
import * as resources from "./resources.js";
import { card, empty, field, notice, skeleton, tabs } from "./widgets.js";

const PERIOD = 1000;
/** Most changes come soon after a page is opened or a button pressed. */
const FIRST_PERIOD = 100;
const THEME = "fulmen-theme";

const site = about.home === "driver" ? driver.site : resources.site;
const main = document.getElementById("main");
let current;

class View {
  state = {};

  constructor(path, query) {
    this.query = query;
    this.page = site.route(this, path) ?? { title: "Not found", render: () => empty("There is no such page") };
  }

  set(changes) {
    Object.assign(this.state, changes);
    this.draw();
  }

  async refresh(period = FIRST_PERIOD) {
    if (this !== current) return;
    clearTimeout(this.timer);
    if (this.isLoading) return void (this.isStale = true);
    [this.isLoading, this.isStale] = [true, false];
    const began = performance.now();
    try {
      [this.data, this.error] = [(await this.page.load?.()) ?? {}, null];
    } catch (error) {
      this.error = error;
    }
    this.isLoading = false;
    this.draw();
    if (this.error ? this.error.status === 401 : this.page.once || !this.page.load) return;
    // A slow server is asked less often, and a hidden tab asks nothing.
    const pause = this.isStale ? 0 : Math.max(period, 5 * (performance.now() - began));
    this.timer = setTimeout(() => document.hidden || this.refresh(Math.min(1.3 * period, PERIOD)), pause);
  }

  draw() {
    if (this !== current) return;
    patch(main, h("div", null, this.content()));
    main.setAttribute("aria-busy", !this.data && !this.error);
    if (this.error?.status === 401) main.querySelector("input").focus();
    else if (this.data) this.page.drawn?.();
  }

  content() {
    const { data, error } = this;
    if (error?.status === 401) return signIn();
    if (error && (!data || error.status === 404)) {
      const title = { 403: "You may not see this", 404: "Not found" }[error.status] ?? "This page could not be loaded";
      const retry = h("button", { onclick: () => this.refresh() }, "Try again");
      return card("", empty(title, h("p", { role: "alert" }, error.message), retry));
    }
    if (!data) return skeleton();
    return [
      h("div", null, error && notice("bad", `${error.message} This page shows what was last known.`)),
      h("div", { class: "page" }, this.page.render(data)),
    ];
  }
}

function signIn() {
  const submit = (event) => {
    event.preventDefault();
    token.set(new FormData(event.target).get("token").trim());
    navigate();
  };
  const input = h("input", { type: "password", name: "token", required: true, pattern: "\\s*[!-~]+\\s*" });
  return h(
    "form",
    { class: "card sign-in", onsubmit: submit },
    h("h1", null, "Sign in"),
    token.get() && notice("bad", "The server did not accept that token."),
    field("Access token", input, "It is kept in this tab until you close it or sign out."),
    h("button", { class: "primary" }, "Sign in"),
  );
}

function drawFrame(section) {
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem(THEME) ?? "";
  const isDark = (root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  const switchTheme = () => {
    localStorage.setItem(THEME, isDark ? "light" : "dark");
    drawFrame(section);
  };
  const signOut = () => {
    token.clear();
    navigate();
  };
  const frame = [
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content"),
    h(
      "a",
      { class: "brand", href: "#/", title: `Fulmen ${about.version}` },
      h("img", { src: "console/icon.svg", alt: "" }),
      "Fulmen",
      h("small", null, site.name),
    ),
    tabs(
      "Sections",
      site.sections.map(([name, title]) => [title, `#/${name}`, name === section]),
    ),
    h("button", { class: "plain", onclick: switchTheme }, isDark ? "Light theme" : "Dark theme"),
    token.get() && h("button", { class: "plain", onclick: signOut }, "Sign out"),
  ];
  patch(document.getElementById("top"), h("div", null, frame));
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function navigate() {
  const [place, query] = location.hash.slice(1).split("?");
  const path = place.split("/").filter(Boolean).map(decoded);
  if (path.length === 0) path.push(site.sections[0][0]);
  document.querySelector("dialog")?.close();
  current = new View(path, new URLSearchParams(query));
  document.title = `${current.page.title} · Fulmen`;
  drawFrame(path[0]);
  main.replaceChildren();
  current.draw();
  current.refresh();
}

addEventListener("hashchange", () => {
  navigate();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
document.addEventListener("visibilitychange", () => document.hidden || current.page.once || current.refresh());
document.addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key !== "/" || !filter || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  filter.focus();
});
navigate();
