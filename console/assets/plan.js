// Draws a plan as a tree, with its result at the top.

import { h, svg } from "./dom.js";
import { brief, bytes, clipped, counted, duration, number, sentence } from "./format.js";
import { card, chip, code, facts, muted, notice, table } from "./widgets.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [212, 62, 16, 26, 20];

/** A plan that would have to shrink more than this scrolls instead. */
const LEAST_SCALE = 0.6;

/** One node for each operator. A stage hangs below the first operator that reads it. */
function forest({ operators }) {
  const nodes = operators.map((operator, index) => ({ ...operator, index, children: [] }));
  for (const node of nodes) node.above = nodes[node.parent];
  for (const root of nodes.filter((node) => !node.above)) {
    root.above = nodes.find((node) => node.source?.stage === root.stage && root.stage != null);
  }
  for (const node of nodes) node.above?.children.push(node);
  return { nodes, roots: nodes.filter((node) => !node.above) };
}

/** Sets subtrees side by side as closely as their outlines allow. Returns the [left, right] of each level. */
function pack(trees) {
  const outline = [];
  for (const tree of trees) {
    const own = [[0, 0], ...pack(tree.children)];
    const clashes = own.slice(0, outline.length).map(([left], level) => outline[level][1] + WIDTH + GAP_X - left);
    tree.offset = Math.max(0, ...clashes);
    own.forEach(([left, right], level) => {
      outline[level] = [outline[level]?.[0] ?? left + tree.offset, right + tree.offset];
    });
  }
  const middle = (trees.at(-1)?.offset ?? 0) / 2;
  for (const tree of trees) tree.offset -= middle;
  return outline.map(([left, right]) => [left - middle, right - middle]);
}

function layOut(run) {
  const { nodes, roots } = forest(run);
  const outline = pack(roots);
  const place = (node, x, y) => {
    [node.x, node.y] = [x + node.offset, y];
    for (const child of node.children) place(child, node.x, y + HEIGHT + GAP_Y);
  };
  const [left, right] = [Math.min(0, ...outline.flat()), Math.max(0, ...outline.flat())];
  for (const root of roots) place(root, MARGIN - left, MARGIN);
  const height = outline.length * (HEIGHT + GAP_Y) - GAP_Y + 2 * MARGIN;
  return { nodes, width: right - left + WIDTH + 2 * MARGIN, height };
}

const runtimeOf = (operator) => (operator.source ? "exchange" : operator.native ? "native" : "default");

/** The operator's name, and the rest of its line. */
function named({ text, source }) {
  if (source) return [`Stage ${source.stage}`, `${source.read} stage ${source.stage}`];
  const [, name, rest] = /^(\w*)\s*(.*)$/s.exec(text);
  // A table that is read by its path is known by the path's end.
  return [name, rest.replace(/#\d+/g, "").replace(/^\S*\/(?=[^\s/])/, "")];
}

function box(node, slowest, selected, select) {
  const [name, detail] = named(node);
  const work = `${counted(node.rows, "row")} · ${duration(node.nanos / 1000)}`;
  const runtime = runtimeOf(node);
  const move = (event) => {
    const siblings = node.above?.children ?? [];
    const [before, after] = [-1, 1].map((step) => siblings[siblings.indexOf(node) + step]);
    const next = { ArrowUp: node.above, ArrowDown: node.children[0], ArrowLeft: before, ArrowRight: after }[event.key];
    if (!next) return;
    event.preventDefault();
    document.getElementById(`operator-${next.index}`).focus();
  };
  return svg(
    "g",
    {
      id: `operator-${node.index}`,
      class: `operator ${runtime} ${node.above ? "" : "root"}`,
      transform: `translate(${node.x} ${node.y})`,
      role: "button",
      tabindex: node === selected ? 0 : -1,
      "aria-pressed": String(node === selected),
      "aria-label": `${name}, ${runtime}, ${work}`,
      onclick: () => select(node),
      onfocus: () => select(node),
      onkeydown: move,
    },
    svg("rect", { class: "body", width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text", { class: "name", x: 10, y: 18 }, clipped(name, 19)),
    svg("text", { class: "runtime", x: WIDTH - 10, y: 18 }, sentence(runtime)),
    svg("text", { class: "detail", x: 10, y: 34 }, clipped(detail, 30)),
    svg("text", { x: 10, y: 50 }, work),
    node.spilledBytes > 0 && svg("text", { class: "spill", x: WIDTH, y: -5 }, `spilled ${bytes(node.spilledBytes)}`),
    svg("rect", {
      class: "time",
      x: 10,
      y: HEIGHT - 7,
      height: 3,
      rx: 1.5,
      width: ((WIDTH - 20) * node.nanos) / slowest,
    }),
  );
}

/** The more rows, the thicker the line. */
function edge(node) {
  const [x1, y1, x2, y2] = [node.x + WIDTH / 2, node.y, node.above.x + WIDTH / 2, node.above.y + HEIGHT];
  const bend = (y1 + y2) / 2;
  const d = `M${x1} ${y1}C${x1} ${bend} ${x2} ${bend} ${x2} ${y2}`;
  return svg("path", { class: "edge", d, "stroke-width": (1 + Math.log10(1 + node.rows) / 2).toFixed(1) });
}

function inspector(node, total) {
  const share = total ? ` (${Math.round((100 * node.nanos) / total)}% of the plan)` : "";
  return h(
    "aside",
    { class: "inspector", "aria-label": "Operator" },
    h("h3", null, named(node)[0], chip(sentence(runtimeOf(node)), runtimeOf(node))),
    node.reason && !node.source && notice("warn", `It fell back: ${node.reason}.`),
    facts([
      ["Rows", number(node.rows)],
      ["Estimated", node.estimatedRows != null && number(Math.round(node.estimatedRows))],
      ["Time", duration(node.nanos / 1000) + share],
      ["Spill", bytes(node.spilledBytes)],
      ["Adapted", node.source?.adapted.join(", ")],
      ["Stage", node.stage != null && String(node.stage)],
    ]),
    code(node.text),
  );
}

export function planCard(view, run, picker) {
  const { nodes, width, height } = layOut(run);
  const slowest = nodes.reduce((most, node) => (node.nanos > most.nanos ? node : most), nodes[0]);
  const selected = nodes[view.state.operator] ?? slowest;
  const select = (node) => view.state.operator === node.index || view.set({ operator: node.index });
  const { fitted = true } = view.state;
  const size = { width, height, viewBox: `0 0 ${width} ${height}`, style: { minWidth: `${LEAST_SCALE * width}px` } };
  const drawing = svg(
    "svg",
    { class: fitted && "fitted", ...size, role: "group", "aria-label": "Plan" },
    nodes.filter((node) => node.above).map(edge),
    nodes.map((node) => box(node, slowest.nanos || 1, selected, select)),
  );
  const zoom = h("button", { onclick: () => view.set({ fitted: !fitted }) }, fitted ? "Actual size" : "Fit");
  const tools = h("div", { class: "actions" }, chip("Native", "native"), chip("Default", "default"), picker, zoom);
  const total = nodes.reduce((sum, node) => sum + node.nanos, 0);
  return card(
    "Plan",
    [
      run.operatorCount > nodes.length &&
        notice("warn", `Only ${nodes.length} of its ${run.operatorCount} operators are drawn.`),
      h("div", { class: "plan" }, h("div", { class: "canvas" }, drawing), selected && inspector(selected, total)),
    ],
    tools,
  );
}

/** Brings the top of a wide plan into view, whenever its size has changed. */
export function centrePlan() {
  const canvas = document.querySelector(".canvas");
  if (!canvas || canvas.centredAt === canvas.scrollWidth) return;
  canvas.centredAt = canvas.scrollWidth;
  const root = [...canvas.querySelectorAll(".root")].at(-1);
  if (!root) return;
  const middle = ({ left, right }) => (left + right) / 2;
  canvas.scrollLeft += middle(root.getBoundingClientRect()) - middle(canvas.getBoundingClientRect());
}

/** The operators that the native runtime was asked to run and could not. */
export function fallbacks(view, { operators }) {
  const rows = operators.map((operator, index) => ({ ...operator, index })).filter((it) => it.reason && !it.source);
  const show = (row) => () => document.getElementById(`operator-${row.index}`).focus();
  const columns = [
    ["Operator", (row) => h("button", { class: "link", onclick: show(row) }, named(row)[0])],
    ["Why", (row) => row.reason, "wide"],
    ["Rows", (row) => brief(row.rows), "number"],
    ["Time", (row) => duration(row.nanos / 1000), "number"],
  ];
  return (
    rows.length > 0 && card("On the default runtime", table(columns, rows), muted(counted(rows.length, "operator")))
  );
}
