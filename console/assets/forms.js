// The forms that create resources. The server checks every rule, and its message is shown as it comes.

import { call, get, optional, send, url } from "./api.js";
import { h } from "./dom.js";
import { ENGINE, KINDS, RUNTIME, TIER, collection, createLabel, link } from "./kinds.js";
import { card, field, heading, notice, toast } from "./widgets.js";

const PLACE = "fulmen-place";

const input = (name, attributes) => h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });

const area = (name, attributes) => h("textarea", { name, rows: 3, spellcheck: "false", ...attributes });

const select = (name, choices) =>
  h(
    "select",
    { name },
    Object.entries(choices).map(([value, text]) => h("option", { value }, text)),
  );

const suggested = (name, attributes, values) => [
  input(name, { list: `${name}-choices`, ...attributes }),
  h(
    "datalist",
    { id: `${name}-choices` },
    [...new Set(values)].map((value) => h("option", { value })),
  ),
];

const check = (name, title, hint, disabled) =>
  h(
    "label",
    { class: "check", "data-key": name },
    h("input", { type: "checkbox", name, checked: true, disabled }),
    h("span", null, h("b", null, title), h("small", null, hint)),
  );

const section = (title, ...fields) => card(title, h("div", { class: "fields" }, fields));

const lines = (text = "") =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

function pairs(text, what) {
  const pair = (line) => {
    const split = line.indexOf("=");
    if (split < 1) throw new Error(`Each line of the ${what} must be KEY=VALUE.`);
    return [line.slice(0, split).trim(), line.slice(split + 1).trim()];
  };
  return Object.fromEntries(lines(text).map(pair));
}

/** A box that is disabled sends nothing, so native execution goes off with Lightning, and that with the tier. */
const engineFields = (values, needsPremium) => {
  const isBarred = needsPremium && values.tier === "standard";
  return [
    check("lightning", "Lightning Engine", "Plans queries by cost.", isBarred),
    check("native", "Native execution", "Runs them on vectorised operators.", isBarred || values.lightning === false),
  ];
};

const versionField = () =>
  field("Runtime version", select("version", { 2.3: "2.3 (Spark 3.5)", "3.0": "3.0 (Spark 4)" }));

const tierField = () => field("Tier", select("tier", { premium: "Premium", standard: "Standard" }));

function runtimeConfig(values, properties) {
  const chosen = {
    [TIER]: values.tier,
    [ENGINE]: values.lightning ? "lightningEngine" : "default",
    [RUNTIME]: values.native && "native",
    "spark.executor.instances": values.executors || undefined,
  };
  return { version: values.version, properties: { ...chosen, ...properties } };
}

const executorsField = () => field("Executors", input("executors", { type: "number", placeholder: "2" }));

function programFields({ type = "sparkSql" }) {
  const hint = "A gs:// URI, or a file:// URI on the nodes.";
  return [
    field("Type", select("type", { sparkSql: "Spark SQL", pyspark: "PySpark", spark: "Spark (jar)" })),
    type === "sparkSql"
      ? field("SQL", area("sql", { rows: 7, required: true, placeholder: "SELECT count(*) FROM range(1000)" }))
      : [
          field(type === "spark" ? "Main jar" : "Main Python file", input("main", { required: true }), hint),
          field("Arguments", area("arguments"), "One on each line."),
        ],
  ];
}

const fileProgram = ({ type, main, arguments: list }) => ({
  [type === "spark" ? "mainJarFileUri" : "mainPythonFileUri"]: main.trim(),
  args: lines(list),
});

/** A batch takes its SQL only as a file. */
async function stage({ project, name, sql }) {
  const [bucket, object] = [
    `fulmen-console-${project.replace(/[^a-z0-9-]/g, "-")}`.slice(0, 63),
    `${name}-${suffix()}.sql`,
  ];
  const found = await optional(get(url`storage/v1/b/${bucket}`));
  if (!found) await call("POST", url`storage/v1/b?project=${project}`, { name: bucket });
  const headers = { "content-type": "text/plain" };
  await send("POST", url`upload/storage/v1/b/${bucket}/o?uploadType=media&name=${object}`, { body: sql, headers });
  return `gs://${bucket}/${object}`;
}

const suffix = () => crypto.getRandomValues(new Uint32Array(1))[0].toString(36);

/** For each kind: its own `fields`, and `request`, which gives the end of the URL and the body. */
const FORMS = {
  clusters: {
    fields: (values) => [
      section("Engine", engineFields(values)),
      section(
        "Nodes",
        field("Workers", input("workers", { type: "number", value: 2, required: true }), "0 makes a single node."),
        field("Tier", select("tier", { STANDARD: "Standard", PREMIUM: "Premium" })),
        field("Image version", input("version", { value: "2.3", required: true })),
      ),
    ],
    request(values, given, labels) {
      const all = Object.entries({ ...(values.native && { [RUNTIME]: "native" }), ...given });
      const properties = Object.fromEntries(
        all.map(([key, value]) => [key.includes(":") ? key : `spark:${key}`, value]),
      );
      const workers = Number(values.workers);
      const config = {
        engine: values.lightning ? "LIGHTNING" : "DEFAULT",
        clusterTier: `CLUSTER_TIER_${values.tier}`,
        ...(workers === 0 ? { clusterType: "SINGLE_NODE" } : { workerConfig: { numInstances: workers } }),
        softwareConfig: { imageVersion: values.version, properties },
      };
      return ["", { clusterName: values.name, config, labels }];
    },
  },
  jobs: {
    choices: KINDS.clusters,
    fields: (values, names) => [
      section(
        "Cluster",
        field("Cluster", suggested("cluster", { required: true, value: values.cluster ?? names[0] }, names)),
        field(
          "Native execution",
          select("runtime", { "": "As on the cluster", native: "Enabled", default: "Disabled" }),
        ),
      ),
      section("Program", programFields(values)),
    ],
    request(values, given, labels) {
      const program = values.type === "sparkSql" ? { queryList: { queries: [values.sql] } } : fileProgram(values);
      const job = {
        reference: { jobId: values.name },
        placement: { clusterName: values.cluster },
        [`${values.type}Job`]: { ...program, properties: { [RUNTIME]: values.runtime || undefined, ...given } },
        labels,
      };
      return [":submit", { job }];
    },
  },
  batches: {
    fields: (values) => [
      section("Program", programFields(values)),
      section("Runtime", tierField(), versionField(), executorsField()),
      section("Engine", engineFields(values, true)),
    ],
    async request(values, given, labels) {
      const program = values.type === "sparkSql" ? { queryFileUri: await stage(values) } : fileProgram(values);
      const batch = { [`${values.type}Batch`]: program, runtimeConfig: runtimeConfig(values, given), labels };
      return [url`?batchId=${values.name}`, batch];
    },
  },
  sessions: {
    choices: KINDS.templates,
    fields: (values, names) => [
      section(
        "Runtime",
        field("Template", suggested("template", { placeholder: "None" }, names)),
        !values.template && [versionField(), executorsField()],
      ),
      !values.template && section("Engine", engineFields(values)),
    ],
    request(values, given, labels) {
      const sessionTemplate = `projects/${values.project}/locations/${values.region}/sessionTemplates/${values.template}`;
      const session = values.template
        ? { sessionTemplate, runtimeConfig: { properties: given } }
        : { sparkConnectSession: {}, runtimeConfig: runtimeConfig(values, given) };
      return [url`?sessionId=${values.name}`, { ...session, labels }];
    },
  },
  templates: {
    fields: (values) => [
      section("Runtime", field("Description", input("description")), versionField(), executorsField()),
      section("Engine", engineFields(values)),
    ],
    request(values, given, labels) {
      const name = `projects/${values.project}/locations/${values.region}/sessionTemplates/${values.name}`;
      const config = runtimeConfig({ ...values, tier: "premium" }, given);
      return ["", { name, description: values.description, sparkConnectSession: {}, runtimeConfig: config, labels }];
    },
  },
};

export function formPage(view, kind) {
  const form = FORMS[kind.id];
  const start = { ...JSON.parse(localStorage.getItem(PLACE)), ...Object.fromEntries(view.query) };
  const name = `${kind.noun}-${suffix()}`;
  const valuesOf = (element) => Object.fromEntries(new FormData(element));

  const submit = async (event) => {
    event.preventDefault();
    const values = valuesOf(event.target);
    view.set({ isSending: true, problem: null });
    try {
      const [end, body] = await form.request(
        values,
        pairs(values.properties, "properties"),
        pairs(values.labels, "labels"),
      );
      await call("POST", collection(kind, values) + end, body);
      localStorage.setItem(PLACE, JSON.stringify({ project: values.project, region: values.region }));
      toast(`The ${kind.noun} was accepted.`);
      location.hash = link(kind, values) + (kind.hasOutput ? "/output" : "");
    } catch (error) {
      view.set({ isSending: false, problem: error.message });
    }
  };
  const change = ({ currentTarget: element }) =>
    view.set({ values: { ...valuesOf(element), lightning: element.lightning?.checked } });

  return {
    title: createLabel(kind),
    once: true,
    async load() {
      const [caller, places] = await Promise.all([
        get("console/api/caller"),
        get(`console/api/${(form.choices ?? kind).collection}`),
      ]);
      const project = caller.editable.find((it) => it !== "*") ?? "default";
      return { places, place: { project, region: "local", ...places[0], ...start } };
    },
    render({ places, place }) {
      const values = { ...place, ...view.state.values };
      const here = places.find((it) => it.project === values.project && it.region === values.region);
      const where = (key) =>
        suggested(
          key,
          { required: true, value: place[key] },
          places.map((it) => it[key]),
        );
      return h(
        "form",
        { class: "form", onsubmit: submit, onchange: change },
        heading({ title: createLabel(kind), trail: [[kind.title, `#/${kind.id}`]] }),
        section(
          "Identity",
          field("Name", input("name", { required: true, value: name })),
          field("Project", where("project")),
          field("Region", where("region")),
        ),
        form.fields(values, here?.names ?? []),
        section(
          "Optional",
          field(
            "Properties",
            area("properties", { placeholder: "spark.sql.shuffle.partitions=64" }),
            "KEY=VALUE on each line.",
          ),
          field("Labels", area("labels", { rows: 2, placeholder: "team=analytics" })),
        ),
        h("div", { "data-key": "problem" }, view.state.problem && notice("bad", view.state.problem)),
        h(
          "div",
          { class: "actions", "data-key": "actions" },
          h("button", { class: "primary", disabled: view.state.isSending }, createLabel(kind)),
          h("a", { class: "button", href: `#/${kind.id}` }, "Back"),
        ),
      );
    },
  };
}
