// The five kinds of resource. `read` gives each the same shape, whatever Dataproc's API calls its fields.

import { call, redact, redactArguments, url } from "./api.js";
import { h } from "./dom.js";
import { duration, sentence } from "./format.js";
import { field } from "./widgets.js";

export const ENGINE = "spark.dataproc.engine";
export const RUNTIME = "spark.dataproc.lightningEngine.runtime";
export const TIER = "dataproc.tier";

const PROGRAMS = { sparkSql: "Spark SQL", pyspark: "PySpark", spark: "Spark", sparkR: "SparkR" };

const last = (name) => name.split("/").at(-1);

const mono = (text) => text && h("code", null, redact(text));

/** The collection's path in the REST API. */
export const collection = (kind, { project, region }) =>
  url`v1/projects/${project}/${kind.level}/${region}/${kind.collection}`;

export const address = (kind, place) => collection(kind, place) + url`/${place.name}`;

export const link = (kind, { project, region, name }) => url`#/${kind.id}/${project}/${region}/${name}`;

function engineOf(properties) {
  const is = (key, value) => properties[key]?.toLowerCase() === value;
  const lightning = is(ENGINE, "lightningengine");
  return { lightning, native: lightning && is(RUNTIME, "native") };
}

/** What a job or a batch runs. */
function programOf(resource, suffix) {
  const name = Object.keys(PROGRAMS).find((name) => resource[name + suffix]);
  const program = resource[name + suffix] ?? {};
  const main = program.mainPythonFileUri ?? program.mainJarFileUri ?? program.mainRFileUri ?? program.queryFileUri;
  return {
    type: PROGRAMS[name],
    properties: program.properties ?? {},
    sql: program.queryList?.queries.join(";\n"),
    about: [
      ["Main file", mono(main)],
      ["Main class", mono(program.mainClass)],
      ["Arguments", mono(redactArguments(program.args ?? []).join(" "))],
    ],
  };
}

/** Clusters and jobs keep their states alike. */
function statesOf({ status, statusHistory = [] }) {
  const step = (it) => ({
    state: it.state ?? "UNKNOWN",
    time: Date.parse(it.stateStartTime),
    detail: it.detail ?? it.details,
  });
  const history = [...statusHistory, status].map(step);
  return { ...history.at(-1), history, created: history[0].time };
}

/** So do batches, sessions and templates. */
function serverless(resource, defaultTier) {
  const { state, stateMessage: detail, runtimeInfo = {}, runtimeConfig: { properties = {}, version } = {} } = resource;
  const steps = (resource.stateHistory ?? []).map((it) => ({
    state: it.state,
    time: Date.parse(it.stateStartTime),
    detail: it.stateMessage,
  }));
  const now = { state, time: Date.parse(resource.stateTime), detail };
  return {
    ...now,
    ...engineOf(properties),
    name: last(resource.name),
    created: Date.parse(resource.createTime),
    history: state && [...steps, now],
    tier: sentence(properties[TIER] ?? defaultTier),
    output: runtimeInfo.outputUri,
    version,
    properties,
    about: [
      ["Creator", resource.creator],
      ...Object.entries(runtimeInfo.endpoints ?? {}).map(([name, endpoint]) => [name, mono(endpoint)]),
      ["Diagnostics", mono(runtimeInfo.diagnosticOutputUri)],
    ],
  };
}

const interactive = (resource) => (resource.jupyterSession ? "Jupyter" : "Spark Connect");

const isIn =
  (...states) =>
  (row) =>
    states.includes(row.state);

const remove = (noun, when) => ({
  label: "Delete",
  question: `Delete the ${noun}`,
  done: `The ${noun} is being deleted.`,
  danger: true,
  leaves: true,
  when,
  run: (path) => call("DELETE", path),
});

const verb = (label, noun, method, when, danger) => ({
  label,
  question: `${label} the ${noun}`,
  done: `The request to ${label.toLowerCase()} the ${noun} was accepted.`,
  danger,
  when,
  run: (path) => call("POST", `${path}:${method}`, {}),
});

const elapsed = [
  "Duration",
  (row) => duration(1000 * ((row.isActive ? Date.now() : row.time) - row.created)),
  "number",
];

const clusters = {
  id: "clusters",
  title: "Clusters",
  noun: "cluster",
  hint: "A cluster keeps a driver and its executors running, and takes any number of jobs.",
  level: "regions",
  collection: "clusters",
  hasDriver: true,
  columns: [["Workers", (row) => String(row.workers), "number"]],
  read(cluster) {
    const { engine, clusterTier, workerConfig, masterConfig, softwareConfig = {} } = cluster.config;
    const pairs = Object.entries(softwareConfig.properties ?? {});
    const properties = Object.fromEntries(pairs.map(([key, value]) => [key.replace(/^spark:/, ""), value]));
    const states = statesOf(cluster);
    const workers = workerConfig?.numInstances ?? 0;
    return {
      ...states,
      ...engineOf({ ...properties, [ENGINE]: engine === "LIGHTNING" ? "lightningEngine" : "default" }),
      name: cluster.clusterName,
      uuid: cluster.clusterUuid,
      tier: clusterTier === "CLUSTER_TIER_PREMIUM" ? "Premium" : "Standard",
      tone: states.state === "RUNNING" ? "good" : undefined,
      version: softwareConfig.imageVersion,
      workers,
      properties,
      about: [
        ["Master's machine type", masterConfig?.machineTypeUri && last(masterConfig.machineTypeUri)],
        ["Workers' machine type", workerConfig?.machineTypeUri && last(workerConfig.machineTypeUri)],
      ],
    };
  },
  actions: [
    {
      label: "Resize",
      question: "Resize the cluster",
      done: "The cluster is being resized.",
      when: isIn("RUNNING"),
      fields: (row) =>
        field("Workers", h("input", { type: "number", name: "workers", value: row.workers, required: true })),
      run: (path, { workers }) =>
        call("PATCH", `${path}?updateMask=config.worker_config.num_instances`, {
          config: { workerConfig: { numInstances: Number(workers) } },
        }),
    },
    verb("Stop", "cluster", "stop", isIn("RUNNING")),
    verb("Start", "cluster", "start", isIn("STOPPED")),
    remove("cluster", (row) => row.state !== "DELETING"),
  ],
};

const jobs = {
  id: "jobs",
  title: "Jobs",
  noun: "job",
  hint: "A job runs SQL, a PySpark script or a jar on a cluster.",
  create: "Submit job",
  level: "regions",
  collection: "jobs",
  hasDriver: true,
  hasOutput: true,
  columns: [["Type", (row) => row.type], ["Cluster", (row) => row.cluster], elapsed],
  read(job, place) {
    const [program, states, cluster] = [programOf(job, "Job"), statesOf(job), job.placement.clusterName];
    return {
      ...states,
      ...program,
      ...engineOf(program.properties),
      name: job.reference.jobId,
      cluster,
      clusterUuid: job.placement.clusterUuid,
      isActive: !["DONE", "ERROR", "CANCELLED"].includes(states.state),
      output: job.driverOutputResourceUri,
      about: [["Cluster", h("a", { href: link(clusters, { ...place, name: cluster }) }, cluster)], ...program.about],
    };
  },
  actions: [verb("Cancel", "job", "cancel", (row) => row.isActive, true), remove("job", (row) => !row.isActive)],
};

const batches = {
  id: "batches",
  title: "Batches",
  noun: "batch",
  hint: "A batch runs one program on a driver and executors of its own.",
  level: "locations",
  collection: "batches",
  hasDriver: true,
  hasOutput: true,
  columns: [["Type", (row) => row.type], elapsed],
  read(batch) {
    const [common, { type, about }] = [serverless(batch, "standard"), programOf(batch, "Batch")];
    const isActive = isIn("PENDING", "RUNNING", "CANCELLING")(common);
    return { ...common, type, isActive, operation: batch.operation, about: [...about, ...common.about] };
  },
  actions: [
    {
      ...verb("Cancel", "batch", "cancel", (row) => row.isActive, true),
      run: (_path, _values, row) => call("POST", `v1/${row.operation}:cancel`, {}),
    },
    remove("batch", (row) => !row.isActive),
  ],
};

const sessions = {
  id: "sessions",
  title: "Sessions",
  noun: "session",
  hint: "A session keeps a driver for one interactive Spark Connect client.",
  level: "locations",
  collection: "sessions",
  hasDriver: true,
  columns: [["Type", (row) => row.type], elapsed],
  read(session) {
    const common = serverless(session, "premium");
    const about = [["Template", session.sessionTemplate && last(session.sessionTemplate)], ...common.about];
    return { ...common, about, type: interactive(session), isActive: !isIn("TERMINATED", "FAILED")(common) };
  },
  actions: [verb("Terminate", "session", "terminate", isIn("CREATING", "ACTIVE"), true), remove("session", () => true)],
};

const templates = {
  id: "templates",
  title: "Templates",
  noun: "template",
  hint: "A template holds the settings that new sessions start from.",
  level: "locations",
  collection: "sessionTemplates",
  isStateless: true,
  columns: [
    ["Type", (row) => row.type],
    ["Description", (row) => row.description, "wrap"],
  ],
  read(template) {
    const [common, { description }] = [serverless(template, "standard"), template];
    return {
      ...common,
      type: interactive(template),
      description,
      about: [["Description", description], ...common.about],
    };
  },
  actions: [remove("template", () => true)],
};

export const KINDS = { clusters, jobs, batches, sessions, templates };

export const createLabel = (kind) => kind.create ?? `Create ${kind.noun}`;

export const rowOf = (kind, resource, { project, region }) => ({
  ...kind.read(resource, { project, region }),
  project,
  region,
  labels: resource.labels ?? {},
});
