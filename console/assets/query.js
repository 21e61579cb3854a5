// One query: its text, its plans and where its time went.

import { call, get, url } from "./api.js";
import { h } from "./dom.js";
import { NONE, brief, bytes, clipped, duration, moment } from "./format.js";
import { centrePlan, fallbacks, planCard } from "./plan.js";
import { stageTable, timeline } from "./timeline.js";
import { action, card, chip, code, empty, enabled, engine, facts, figures } from "./widgets.js";
import { heading, meter, muted, notice, status } from "./widgets.js";

export const elapsed = (query, now) => (query.ended ?? now) - query.began;

export const summary = ({ sql, steps }) =>
  [sql?.replace(/\s+/g, " "), ...steps].filter(Boolean).join(" → ") || "Command";

export function nativeShare({ native, operators, nativeOperators }) {
  if (!native) return enabled(false);
  return operators ? meter(nativeOperators, operators, `${nativeOperators} of ${operators}`, "native") : NONE;
}

export const queryPage = (view, source, id) => ({
  title: `Query ${id}`,
  drawn: centrePlan,
  load: async () => {
    const known = view.state.query;
    // A plan's last figures may arrive just after its query's end.
    const isFinal = known?.ended && known.now - known.ended > 2e6;
    view.state.query = isFinal ? known : await get(source.api + url`/queries/${id}`);
    return view.state.query;
  },
  render(query) {
    const place = view.state.run ?? query.runs.length - 1;
    const run = query.runs[place];
    const cancel = action(view, {
      label: "Cancel query",
      question: `Cancel query ${query.id}? Its client gets an error.`,
      danger: true,
      run: () => call("POST", source.api + url`/queries/${id}/cancel`),
      done: "The query was cancelled.",
    });
    return [
      heading({
        title: `Query ${query.id}`,
        trail: [["Queries", `${source.link}/queries`]],
        badge: [status(query.state), query.tags.map((tag) => chip(tag))],
        actions: query.state === "RUNNING" && !source.isReadOnly && cancel,
      }),
      h("div", null, query.error && notice("bad", code(query.error))),
      figures([
        ["Duration", duration(elapsed(query, query.now))],
        ["Rows", run ? brief(query.runs.at(-1).rows) : NONE],
        ["Native operators", nativeShare(query)],
        ["Peak memory", bytes(query.peakMemoryBytes)],
        ["Spill", bytes(query.spilledBytes)],
        ["Shuffle", bytes(query.shuffleBytes)],
      ]),
      card(
        query.sql ? "SQL" : "DataFrame",
        code(query.sql ?? summary(query)),
        query.sql && muted(query.steps.join(" → ")),
      ),
      run ? planCard(view, run, runPicker(view, query, place)) : card("Plan", noPlan(query)),
      run && fallbacks(view, run),
      run && card("Timeline", timeline(query, run, place === 0)),
      run?.stageCount > 0 && card("Stages", stageTable(run, query.now)),
      card(
        "Details",
        facts([
          ["Started", moment(query.began / 1000)],
          ["Engine", engine(query.lightning)],
          ["Native Execution", enabled(query.native)],
          ["Job", query.job],
          ["Session", h("code", null, query.sessionId)],
          ["Operation", h("code", null, query.operationId)],
          ["Trace", query.traceId && h("code", null, query.traceId)],
        ]),
      ),
    ];
  },
});

function noPlan({ state }) {
  if (state === "RUNNING") return empty("The query is being planned");
  return empty(state === "SUCCEEDED" ? "This statement needed no plan" : "The query ended before it had a plan");
}

function runPicker(view, { runs, runCount }, place) {
  if (runs.length < 2) return null;
  const option = (run, index) => {
    const root = clipped(run.operators[0]?.text ?? "", 30);
    return h("option", { value: index, selected: index === place }, `Plan ${index + 1} of ${runCount}: ${root}`);
  };
  const choose = (event) => view.set({ run: Number(event.target.value), operator: undefined });
  return h("select", { "aria-label": "Plan", onchange: choose }, runs.map(option));
}
