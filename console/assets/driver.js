// A driver's pages. They are the same at the driver itself and behind the control plane.
//
// A `source` says where: the prefixes of its JSON (`api`) and of its pages (`link`), and any one `job` to show.

import { get } from "./api.js";
import { h } from "./dom.js";
import { bytes, counted, duration, moment, number } from "./format.js";
import { elapsed, nativeShare, queryPage, summary } from "./query.js";
import { browser, card, chip, code, empty, engine, figures, heading } from "./widgets.js";
import { meter, muted, notice, status, table } from "./widgets.js";

export const SECTIONS = [
  ["queries", "Queries"],
  ["executors", "Executors"],
  ["settings", "Settings"],
];

export function driverPage(view, source, [section, id, ...rest]) {
  if (section === "queries" && id && rest.length === 0) return queryPage(view, source, id);
  const page = new Map(Object.entries({ queries, executors, settings })).get(section);
  return id ? undefined : page?.(view, source);
}

export const site = {
  name: "driver",
  sections: SECTIONS,
  route(view, path) {
    const page = driverPage(view, { api: "api", link: "#" }, path);
    if (!page || path.length > 1) return page;
    return { ...page, render: (data) => [heading({ title: page.title }), page.render(data)] };
  },
};

const queries = (view, source) => ({
  title: "Queries",
  load: () => get(`${source.api}/queries`),
  render({ now, queries: all }) {
    const rows = all.filter((query) => !source.job || query.job === source.job);
    const columns = [
      ["ID", (query) => String(query.id)],
      ["Query", (query) => [query.tags.map((tag) => chip(tag)), h("code", null, summary(query))], "wide"],
      ["Status", (query) => status(query.state)],
      ["Started", (query) => moment(query.began / 1000)],
      ["Duration", (query) => duration(elapsed(query, now)), "number"],
      ["Engine", (query) => engine(query.lightning)],
      ["Native Execution", nativeShare],
      ["Stages", (query) => (query.stages ? number(query.stages) : muted("local")), "number"],
      ["Peak memory", (query) => bytes(query.peakMemoryBytes), "number"],
      ["Spill", (query) => bytes(query.spilledBytes), "number"],
    ];
    return browser(view, {
      noun: "queries",
      columns,
      rows,
      text: (query) => [summary(query), query.state, query.job, query.sessionId, ...query.tags].join(" "),
      href: (query) => `${source.link}/queries/${query.id}`,
      nothing: empty("No queries yet", h("p", null, "What clients run on this driver appears here as it starts.")),
    });
  },
});

const executors = (view, source) => ({
  title: "Executors",
  load: () => get(`${source.api}/driver`),
  render(driver) {
    const { reservedBytes, limitBytes } = driver;
    const reserved = `${reservedBytes ? bytes(reservedBytes) : "0"} of ${bytes(limitBytes)}`;
    const memory = figures([
      ["Driver's reserved memory", meter(reservedBytes, limitBytes, reserved)],
      ["Peak reserved", bytes(driver.peakMemoryBytes)],
      ["Resident", bytes(driver.residentBytes)],
      ["Spilled", bytes(driver.spilledBytes)],
      ["Up for", duration(driver.now - driver.began)],
    ]);
    const columns = [
      ["ID", (executor) => executor.id],
      ["Name", (executor) => (executor.name === executor.address ? null : executor.name)],
      ["Address", (executor) => h("code", null, executor.address)],
      ["Status", (executor) => status(executor.draining ? "DRAINING" : "ACTIVE")],
      ["Busy cores", ({ runningTasks, cores }) => meter(runningTasks, cores, `${runningTasks} of ${cores}`)],
      ["Tasks", (executor) => number(executor.finishedTasks), "number"],
      ["Failed", (executor) => number(executor.failedTasks), "number"],
      ["Task time", (executor) => (executor.taskMicros ? duration(executor.taskMicros) : null), "number"],
      ["Shuffle written", (executor) => bytes(executor.bytes), "number"],
      ["Shuffle held", (executor) => bytes(executor.heldBytes), "number"],
      ["Peak task memory", (executor) => bytes(executor.peakMemoryBytes), "number"],
      ["Spill", (executor) => bytes(executor.spilledBytes), "number"],
    ];
    const none = driver.executors
      ? empty("No executor has joined", h("p", null, "Until one does, queries run in the driver."))
      : empty("This driver runs queries by itself", code("fulmen serve --executors 2"));
    const list = driver.executors?.length ? table(columns, driver.executors, { key: (row) => row.id }) : none;
    const age = driver.stored && notice("idle", `This is how things stood at ${moment(driver.now / 1000)}.`);
    return [age, memory, card("Executors", list, muted(`${counted(driver.waitingTasks, "task")} waiting`))];
  },
});

const settings = (view, source) => ({
  title: "Settings",
  once: true,
  load: () => get(`${source.api}/settings`),
  render: ({ settings: all }) =>
    browser(view, {
      noun: "settings",
      rows: all.toSorted((a, b) => b.set - a.set),
      columns: [
        ["Setting", (row) => h("code", null, row.key)],
        ["Value", (row) => [h("code", null, row.value), row.set && chip("set")], "wrap"],
        ["Meaning", (row) => muted(row.doc?.replaceAll("`", "") ?? ""), "wrap"],
      ],
      text: (row) => `${row.key} ${row.value}`,
      key: (row) => row.key,
    }),
});
