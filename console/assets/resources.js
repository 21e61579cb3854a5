// The control plane's pages: a list and a detail page for each kind of resource.

import { get, redact, redactValue, url } from "./api.js";
import { h } from "./dom.js";
import { SECTIONS, driverPage } from "./driver.js";
import { NONE, bytes, moment } from "./format.js";
import { formPage } from "./forms.js";
import { KINDS, address, collection, createLabel, link, rowOf } from "./kinds.js";
import { Output } from "./output.js";
import { action, browser, card, chip, code, dotted, empty, enabled, engine, facts, figures } from "./widgets.js";
import { heading, muted, notice, status, table, tabs } from "./widgets.js";

const PAGE_SIZE = 500;

export const site = {
  name: "control plane",
  sections: Object.values(KINDS).map((kind) => [kind.id, kind.title]),
  route(view, [id, project, region, name, ...rest]) {
    const kind = Object.values(KINDS).find((kind) => kind.id === id);
    if (!kind) return;
    if (!project) return listPage(view, kind);
    if (project === "new" && !region) return formPage(view, kind);
    if (name) return detailPage(view, kind, { project, region, name }, rest);
  },
};

/** Only to leave out buttons. The server decides what a caller may do. */
const mayEdit = ({ editable }, project) => editable.some((it) => !project || it === "*" || it === project);

/** A job has the tier of its cluster, for as long as that exists. */
async function rowsOf(kind, resources, place) {
  const rows = resources.map((resource) => rowOf(kind, resource, place));
  if (kind !== KINDS.jobs) return rows;
  const { rows: clusters } = await rowsIn(KINDS.clusters, [place]);
  const tiers = new Map(clusters.map((cluster) => [cluster.uuid, cluster.tier]));
  return rows.map((row) => ({ ...row, tier: tiers.get(row.clusterUuid) }));
}

/** The latest first. */
async function rowsIn(kind, places, query = "") {
  const read = async (place) => {
    const page = await get(`${collection(kind, place)}?pageSize=${PAGE_SIZE}${query}`);
    const rows = await rowsOf(kind, page[kind.collection] ?? [], place);
    return { rows, isCut: Boolean(page.nextPageToken) };
  };
  const pages = await Promise.all(places.map(read));
  const rows = pages.flatMap((page) => page.rows).sort((a, b) => b.created - a.created);
  return { rows, isCut: pages.some((page) => page.isCut) };
}

const createButton = (kind, query = "") =>
  h("a", { class: "button primary", href: `#/${kind.id}/new${query}` }, createLabel(kind));

function list(view, kind, { rows, isCut }) {
  const columns = [
    ["Name", (row) => row.name],
    !kind.isStateless && ["Status", (row) => status(row.state, row.tone)],
    ["Engine", (row) => engine(row.lightning)],
    ["Tier", (row) => row.tier],
    ["Native Execution", (row) => enabled(row.native)],
    ...kind.columns,
    ["Project", (row) => [row.project, muted(` / ${row.region}`)]],
    ["Created", (row) => moment(row.created)],
  ];
  const labels = (row) => Object.entries(row.labels).map((pair) => pair.join("="));
  return browser(view, {
    noun: kind.id,
    rows,
    columns: columns.filter(Boolean),
    text: (row) => [row.name, row.state, row.project, row.region, row.type, row.cluster, ...labels(row)].join(" "),
    href: (row) => link(kind, row),
    tools: isCut && chip(`At most ${PAGE_SIZE} of each region`, "warn"),
    nothing: empty(`No ${kind.id} yet`, h("p", null, kind.hint)),
  });
}

const listPage = (view, kind) => ({
  title: kind.title,
  async load() {
    const [caller, places] = await Promise.all([get("console/api/caller"), get(`console/api/${kind.collection}`)]);
    return { caller, ...(await rowsIn(kind, places)) };
  },
  render: (data) => [
    heading({ title: kind.title, actions: mayEdit(data.caller) && createButton(kind) }),
    list(view, kind, data),
  ],
});

function detailPage(view, kind, place, path) {
  const [section = "", base] = [path[0], link(kind, place)];
  const api = url`console/api/${kind.collection}/${place.project}/${place.region}/${place.name}`;
  const source = { api: `${api}/driver`, link: base, job: kind === KINDS.jobs && place.name };
  const sections = [
    ["", "Overview"],
    kind === KINDS.clusters && ["jobs", "Jobs"],
    kind.hasOutput && ["output", "Output"],
    ...(kind.hasDriver ? SECTIONS : []),
  ].filter(Boolean);
  if (!sections.some(([name]) => name === section)) return;
  const part = partOf(view, kind, place, source, path, api);
  if (!part) return;

  const button = (row) => (offer) =>
    action(view, {
      ...offer,
      question: `${offer.question} ${row.name}?`,
      fields: () => offer.fields?.(row),
      async run(values) {
        await offer.run(address(kind, place), values, row);
        if (offer.leaves) location.hash = `#/${kind.id}`;
      },
    });
  const submit = url`?project=${place.project}&region=${place.region}&cluster=${place.name}`;
  return {
    title: place.name,
    drawn: part.drawn,
    async load() {
      const [caller, resource] = await Promise.all([get("console/api/caller"), get(address(kind, place))]);
      const [row] = await rowsOf(kind, [resource], place);
      source.isReadOnly = !mayEdit(caller, place.project);
      return part.load(row).then(
        (loaded) => ({ row, loaded }),
        (problem) => ({ row, problem }),
      );
    },
    render: ({ row, loaded, problem }) => [
      heading({
        title: row.name,
        trail: [[kind.title, `#/${kind.id}`]],
        badge: row.state && status(row.state, row.tone),
        actions: !source.isReadOnly && [
          kind.actions.filter((offer) => offer.when(row)).map(button(row)),
          kind === KINDS.clusters && row.state === "RUNNING" && createButton(KINDS.jobs, submit),
        ],
      }),
      h("div", null, row.detail && notice(/ERROR|FAIL/.test(row.state) ? "bad" : "idle", redact(row.detail))),
      sections.length > 1 &&
        tabs(
          kind.title,
          sections.map(([name, title]) => [title, `${base}/${name}`, name === section]),
        ),
      problem ? card("", empty("Nothing to show", h("p", null, problem.message))) : part.render(loaded, row),
    ],
  };
}

/** What is below a detail page's tabs. Its `load` and `render` are also given the resource. */
function partOf(view, kind, place, source, path, api) {
  if (path.length === 0) {
    return { load: async () => (kind.hasDriver ? get(api) : null), render: (sizes, row) => overview(row, sizes) };
  }
  if (path[0] === "jobs") {
    const load = () => rowsIn(KINDS.jobs, [place], url`&clusterName=${place.name}`);
    return { load, render: (data) => list(view, KINDS.jobs, data) };
  }
  if (path[0] === "output") {
    const output = new Output();
    return {
      load: (row) => output.read(row.output),
      render: (_, row) => output.render(row.isActive),
      drawn: () => output.scroll(),
    };
  }
  return driverPage(view, source, path);
}

function overview(row, sizes) {
  const labels = Object.entries(row.labels).map(([key, value]) => chip(value ? `${key}: ${value}` : key));
  const details = facts([
    ["Project", row.project],
    ["Region", row.region],
    ["Type", row.type],
    ["Version", row.version],
    ...row.about,
    ["Labels", labels.length > 0 && labels],
  ]);
  const history = [
    ["Time", (step) => moment(step.time)],
    ["Status", (step) => status(step.state, "idle")],
    ["Detail", (step) => step.detail && redact(step.detail), "wide"],
  ];
  const properties = [
    ["Property", ([key]) => dotted(key), "wrap"],
    ["Value", ([key, value]) => h("code", null, redactValue(key, value)), "wrap"],
  ];
  const pairs = Object.entries(row.properties).sort();
  return [
    figures(
      [
        ["Engine", row.lightning ? "Lightning" : "Standard"],
        ["Tier", row.tier],
        ["Native Execution", row.native ? "Enabled" : "Disabled"],
        ["Created", moment(row.created)],
      ].filter(([, value]) => value),
    ),
    row.sql && card("SQL", code(redact(row.sql))),
    h(
      "div",
      { class: "columns" },
      h(
        "div",
        { class: "page" },
        card("Details", details),
        row.history && card("History", table(history, row.history)),
      ),
      h(
        "div",
        { class: "page" },
        sizes?.real.driverCores && card("Resources", resourceTable(sizes), muted("Requests are scaled to the host")),
        card("Properties", pairs.length > 0 ? table(properties, pairs) : empty("No properties")),
      ),
    ),
  ];
}

function resourceTable({ requested, real }) {
  const rows = [
    ["Driver cores", (it) => it.driverCores],
    ["Driver memory", (it) => bytes(it.driverMemoryBytes)],
    ["Executors", (it) => it.executors],
    ["Executor cores", (it) => it.executorCores],
    ["Executor memory", (it) => bytes(it.executorMemoryBytes)],
  ];
  const cell =
    (shape) =>
    ([, read]) =>
      String(read(shape) ?? NONE);
  return table(
    [
      ["Resource", ([name]) => name],
      ["Requested", cell(requested), "number"],
      ["Real", cell(real), "number"],
    ],
    rows,
  );
}
