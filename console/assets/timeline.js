// Where a query's time went: its phases, its stages, and its tasks on each executor.

import { h } from "./dom.js";
import { brief, bytes, counted, duration, sentence } from "./format.js";
import { meter, table } from "./widgets.js";

const COLOURS = 6;
const TICKS = [0, 0.25, 0.5, 0.75, 1];

const stageEnd = (times, now) => (times.running > 0 ? now : times.ended);

/** Puts each task on the first lane that is free. An executor has as many as it ran tasks at once. */
function lanesOf(tasks) {
  const lanes = [];
  for (const task of tasks) {
    const lane = lanes.find((lane) => lane.at(-1).ended != null && lane.at(-1).ended <= task.began);
    if (lane) lane.push(task);
    else lanes.push([task]);
  }
  return lanes;
}

/** Analysis comes before a query's first plan only. */
export function timeline(query, run, isFirst) {
  const [from, to] = [isFirst ? query.began : run.began, run.ended ?? query.now];
  const percent = (micros) => `${((100 * micros) / Math.max(to - from, 1)).toFixed(2)}%`;
  const bar = (began, ended, kind, title) =>
    h("span", { class: `bar ${kind}`, title, style: { left: percent(began - from), width: percent(ended - began) } });
  const row = (name, lanes, note) => [
    h("span", { class: "label" }, name),
    h(
      "span",
      { class: "lanes" },
      lanes.map((bars) => h("span", { class: "lane" }, bars)),
    ),
    h("span", { class: "note" }, note),
  ];
  const span = (name, began, ended, kind) => row(name, [bar(began, ended, kind)], duration(ended - began));
  const stage = ([index, times]) =>
    span(`Stage ${index}`, times.began, stageEnd(times, to), `stage-${index % COLOURS}`);
  const taskBar = (task) => {
    const [ended, state] = [task.ended ?? to, task.state ?? "RUNNING"];
    const title = `Stage ${task.stage}, task ${task.index}: ${sentence(state)}, ${duration(ended - task.began)}`;
    return bar(task.began, ended, `task stage-${task.stage % COLOURS} ${state.toLowerCase()}`, title);
  };
  const executor = ([id, tasks]) =>
    row(
      `Executor ${id}`,
      lanesOf(tasks).map((lane) => lane.map(taskBar)),
      counted(tasks.length, "task"),
    );
  return h(
    "div",
    { class: "timeline" },
    h("span"),
    h(
      "span",
      { class: "axis" },
      TICKS.map((part) => h("span", null, part ? duration((to - from) * part) : "0")),
    ),
    h("span"),
    isFirst && span("Analysis", query.began, run.began, "phase"),
    span("Optimization", run.began, run.planned, "phase"),
    span("Execution", run.planned, to, "execution"),
    Object.entries(run.stageTimes).map(stage),
    Object.entries(Object.groupBy(run.tasks, (task) => task.executor)).map(executor),
  );
}

export function stageTable(run, now) {
  const rows = run.stages.map((stage) => ({ succeeded: 0, ...stage, ...run.stageTimes[stage.stage] }));
  const started = (cell) => (row) => (row.began ? cell(row) : null);
  const progress = ({ succeeded, tasks, failed }) =>
    meter(succeeded, tasks, `${Math.min(succeeded, tasks)} of ${tasks}${failed ? `, ${failed} failed` : ""}`);
  const columns = [
    ["Stage", (row) => [h("span", { class: `swatch stage-${row.stage % COLOURS}` }), String(row.stage)]],
    ["Writes", (row) => row.output, "wide"],
    ["Tasks", progress],
    ["Duration", started((row) => duration(stageEnd(row, now) - row.began)), "number"],
    ["Task time", started((row) => duration(row.taskMicros)), "number"],
    ["Rows", started((row) => brief(row.rows)), "number"],
    ["Written", (row) => bytes(row.bytes), "number"],
    ["Peak task memory", (row) => bytes(row.peakMemoryBytes), "number"],
    ["Spill", (row) => bytes(row.spilledBytes), "number"],
  ];
  return table(columns, rows);
}
