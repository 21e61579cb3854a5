"""Every rule of the product, on both sides of each bound. The control plane has no nodes, so nothing runs."""

# ruff: noqa: E501 (a row of a table is one line)

import json

import pytest
from workloads import LOCATION, REGION, fresh_name

from controlplane import ControlPlane

ENGINE = "spark.dataproc.engine"
RUNTIME = "spark.dataproc.lightningEngine.runtime"
OLD_RUNTIME = "spark.dataproc.runtimeEngine"
SCALING = "spark.dynamicAllocation"
PREMIUM = {"dataproc.tier": "premium"}
LIGHTNING = {ENGINE: "lightningEngine"}
NATIVE = {RUNTIME: "native"}
SQL = {"sparkSqlBatch": {"queryFileUri": "gs://b/q.sql"}}
PYTHON = {"pysparkBatch": {"mainPythonFileUri": "gs://b/job.py"}}
SQL_JOB = {"queryList": {"queries": ["SELECT 1"]}}


class Requests:
    """Each method makes a request, and returns the answer and the path of the resource that it would make."""

    def __init__(self, plane):
        self.plane = plane

    def post(self, collection, parameter, name, body):
        name = fresh_name() if name is None else name
        return self.plane.rest("POST", f"{collection}?{parameter}={name}", body), f"{collection}/{name}"

    def batch(self, properties=None, version="2.3", program=SQL, name=None, **fields):
        runtime = {"version": version, "properties": properties or {}}
        return self.post(f"{LOCATION}/batches", "batchId", name, program | {"runtimeConfig": runtime} | fields)

    def session(self, properties=None, version="2.3", **fields):
        runtime = {"version": version, "properties": properties or {}}
        return self.post(f"{LOCATION}/sessions", "sessionId", None, {"runtimeConfig": runtime} | fields)

    def template(self, properties=None, version="2.3", **fields):
        name, runtime = fresh_name(), {"version": version, "properties": properties or {}}
        return self.post(f"{LOCATION}/sessionTemplates", "_", name, {"name": name, "runtimeConfig": runtime} | fields)

    def cluster(self, properties=None, image="", name=None, labels=None, **config):
        name = fresh_name() if name is None else name
        config["softwareConfig"] = {"imageVersion": image, "properties": properties or {}}
        return self.post(f"{REGION}/clusters", "_", name, {"clusterName": name, "labels": labels, "config": config})

    def job(self, properties=None, on=None, name=None, **fields):
        name, cluster = name or fresh_name(), self.cluster(**on or {})[1].rsplit("/")[-1]
        program = (
            {} if any(key.endswith("Job") for key in fields) else {"sparkSqlJob": SQL_JOB | {"properties": properties}}
        )
        job = {"reference": {"jobId": name}, "placement": {"clusterName": cluster}} | program | fields
        return self.plane.rest("POST", f"{REGION}/jobs:submit", {"job": job}), f"{REGION}/jobs/{name}"

    def accepts(self, kind, *args, **options):
        """Returns the properties that `describe` shows, and the warnings."""
        answer, path = getattr(self, kind)(*args, **options)
        assert "error" not in answer, answer
        made = self.plane.rest("GET", path)
        holder = (
            made.get("runtimeConfig") or made.get("sparkSqlJob") or made.get("config", {}).get("softwareConfig", {})
        )
        properties = {key.removeprefix("spark:"): value for key, value in holder.get("properties", {}).items()}
        return properties, json.dumps(
            answer.get("metadata", {}).get("warnings") or answer.get("status", {}).get("details", "")
        )

    def refuses(self, fragments, kind, *args, **options):
        answer, path = getattr(self, kind)(*args, **options)
        assert answer.get("error", {}).get("status") == "INVALID_ARGUMENT", answer
        for fragment in fragments:
            assert str(fragment) in answer["error"]["message"]
        assert path.endswith("/") or "error" in self.plane.rest("GET", path), "a refused request has made its resource"


@pytest.fixture(scope="module")
def api():
    plane = ControlPlane("--no-local-nodes")
    yield Requests(plane)
    plane.stop()


def shapes(role):
    memory, overhead, cores = (f"spark.{role}.{key}" for key in ("memory", "memoryOverhead", "cores"))
    compute, size, tier = (f"spark.dataproc.{role}.{key}" for key in ("compute.tier", "disk.size", "disk.tier"))
    bare, fast = {overhead: "0m"}, {compute: "premium", tier: "premium"}
    return [
        (cores, {}, "4 8 16", "0 2 3 5 12 17 32 -4 four", "4, 8, 16"),
        (memory, bare, "4096m 29696m 4g 29G", "0m 4095m 29697m 1t", "4096m to 29696m"),
        (memory, bare | {cores: "8"}, "8192m 59392m", "8191m 59393m", "8192m to 59392m"),
        (memory, bare | {cores: "16"}, "16g 116g", "16383m 118785m", "16384m to 118784m"),
        (memory, bare | {compute: "premium"}, "4096m 98304m", "4095m 98305m", "4096m to 98304m"),
        (memory, bare | PREMIUM | {cores: "16"}, "384g", "393217m", "16384m to 393216m"),
        (memory, {}, "3724m 26997m", "3723m 26998m", "4096m to 29696m"),
        (memory, {overhead: "2g"}, "2g 27g", "2047m 27649m", "4096m to 29696m"),
        (memory, {}, "", "8192 8388608k 8.5g -8g g 99999999999999t", "m, g, t"),
        (overhead, {memory: "4g"}, "0m 25600m", "25601m", "4096m to 29696m"),
        (overhead, {}, "1g", "1024 1024k", "m, g, t"),
        (compute, {}, "standard premium", "gold", "standard, premium"),
        (compute, PREMIUM, "premium", "standard", "premium"),
        (size, {}, "250g 256000m 262144000k 1t", "249g 255999m 262143999k", "at least 250g"),
        (size, {}, "", "250 250gib", "k, m, g, t"),
        (size, fast, "375g 750g 1500g 3000g 6000g 9000g", "250g 374g 376g 1125g 12000g", "375g, 750g, 1500g"),
        (size, fast | {cores: "8"}, "375g", "", ""),
        (size, fast | {cores: "16"}, "750g 9000g", "375g", "one of 750g"),
        (tier, {size: "375g"}, "standard", "premium", f"unless {compute} is premium"),
        (tier, PREMIUM | {size: "375g"}, "premium", "ssd", "standard, premium"),
        (tier, {compute: "premium"}, "standard", "premium", size),
    ]


LEVELS = "ALL DEBUG ERROR FATAL INFO OFF TRACE WARN"
SKEW = "spark.scheduler.shuffleSkew"

# A property, the others that it is given with, values that pass, values that fail, and what the error says is valid.
BATCH_PROPERTIES = [
    *shapes("driver"),
    *shapes("executor"),
    ("dataproc.tier", {}, "standard premium", "gold", "standard, premium"),
    (ENGINE, {}, "default", "lightningEngine", "dataproc.tier is premium"),
    (ENGINE, PREMIUM, "default lightningEngine", "lightning", "default, lightningEngine"),
    (RUNTIME, PREMIUM, "default native", "velox", "default, native"),
    (RUNTIME, {}, "default", "native", "dataproc.tier=premium"),
    (RUNTIME, PREMIUM | {ENGINE: "default"}, "default", "native", "Lightning"),
    (OLD_RUNTIME, PREMIUM, "default native", "velox", "default, native"),
    (OLD_RUNTIME, {}, "default", "native", "dataproc.tier=premium"),
    (OLD_RUNTIME, PREMIUM | {RUNTIME: "default"}, "default", "native", "native runtime"),
    ("spark.executor.instances", {}, "2 2000", "1 2001 -2 two", "2 to 2000"),
    ("spark.executor.instances", {f"{SCALING}.enabled": "false"}, "2 2000", "1 2001", "2 to 2000"),
    ("spark.executor.instances", {f"{SCALING}.maxExecutors": "5"}, "5", "6", "2 to 5"),
    (f"{SCALING}.enabled", {}, "true false", "yes", "true, false"),
    (f"{SCALING}.initialExecutors", {}, "2 2000", "1 2001", "2 to 2000"),
    (f"{SCALING}.minExecutors", {}, "2 2000", "1 2001", "2 to 2000"),
    (f"{SCALING}.maxExecutors", {}, "2 2000", "1 2001", "2 to 2000"),
    (f"{SCALING}.maxExecutors", {f"{SCALING}.minExecutors": "7"}, "7", "6", "7 to 2000"),
    (f"{SCALING}.executorAllocationRatio", {}, "0 0.3 1", "-0.01 1.01 NaN", "0 to 1"),
    (f"{SCALING}.executorIdleTimeout", {}, "60 500ms 2min", "-1s soon", "ms, s, m"),
    (f"{SCALING}.profile", {}, "performance cost", "speed", "performance, cost"),
    (f"{SCALING}.diagnosis.enabled", {}, "true false", "1", "true, false"),
    ("spark.dataproc.scaling.version", {}, "1 2", "0 3", "1, 2"),
    ("spark.master", {}, "", "yarn local", "YARN"),
    ("spark.submit.deployMode", {}, "", "cluster", "YARN"),
    ("spark.yarn.queue", {}, "", "etl", "YARN"),
    ("spark.shuffle.service.enabled", {}, "", "true false", "shuffle service"),
    ("spark.sql.shuffle.partitions", {}, "1 100000", "0", "at least 1"),
    ("spark.log.level", {}, LEVELS, "LOUD", LEVELS.replace(" ", ", ")),
    ("spark.log.level.org.apache.spark", {}, "debug WARN", "loud", "ALL, DEBUG"),
    ("spark.executor.syncLogLevel.enabled", {}, "true false", "yes", "true, false"),
    ("spark.scheduler.excludeShuffleSkewExecutors", {}, "true false", "yes", "true, false"),
    (f"{SKEW}.minFinishedTasks", {}, "1 10", "0", "at least 1"),
    (f"{SKEW}.ratio", {}, "0 1.5", "-0.1", "not negative"),
    (f"{SKEW}.maxExecutorsNumber", {}, "0 5", "-1", "at least 0"),
    (f"{SKEW}.maxExecutorsRatio", {}, "0 1", "1.01", "0 to 1"),
    ("dataproc.diagnostics.enabled", {}, "true false", "yes", "true, false"),
    ("dataproc.profiling.enabled", {}, "true false", "yes", "true, false"),
    (
        "spark.archives",
        {},
        "gs://b/a.jar gs://b/a.tar.gz,gs://b/b.tgz gs://b/a.zip#env",
        "gs://b/a.tar gs://b/a.rar#a.zip",
        ".tgz",
    ),
    (
        "dataproc.artifacts.remove",
        {},
        "conscrypt,delta-lake,iceberg,rapids,spark-bigquery-connector",
        "hudi",
        "iceberg",
    ),
    ("spark.hadoop.fs.gs.client.type", {}, "STORAGE_CLIENT HTTP_API_CLIENT", "GRPC", "STORAGE_CLIENT"),
]


@pytest.mark.parametrize(("key", "others", "good", "bad", "valid"), BATCH_PROPERTIES)
def test_a_batch_property(api, key, others, good, bad, valid):
    for value in good.split():
        assert api.accepts("batch", others | {key: value})[0][key] == value
    for value in bad.split():
        api.refuses([key, value, valid], "batch", others | {key: value})


def ttl(field, seconds):
    return {"environmentConfig": {"executionConfig": {field: f"{seconds}s"}}}


def python_job(**fields):
    return {"pysparkJob": {"mainPythonFileUri": "gs://b/job.py"} | fields}


def on_spark(given):
    return {f"spark:{key}": value for key, value in given.items()}


def labels(count):
    return {f"k{number}": "" for number in range(count)}


FAST = {"engine": "LIGHTNING"}
DAYS_14 = 14 * 24 * 3600

# What is made, how it is asked for with a value, values that pass, values that fail, and what the error names.
FIELDS = [
    ("cluster", lambda value: {"engine": value}, ["DEFAULT", "LIGHTNING", 0, 2], ["TURBO", "lightning", 3], "engine"),
    ("cluster", lambda value: FAST | {"image": value}, ["2.3", "2.3-debian12", "2.3.3", "2.3.10-rocky9", "3.0"], ["2.3.2", "2.3.0-debian12", "2.2", "2.2.99", "1.5"], "2.3.3 or newer"),
    ("cluster", lambda value: {"image": value}, ["2.2", "2.3.2", "2.1-ubuntu20-arm"], ["2", "new", "2.3.4.5"], "imageVersion"),
    ("cluster", lambda value: FAST | {"properties": on_spark({RUNTIME: value})}, ["default", "native"], ["velox"], RUNTIME),
    ("cluster", lambda value: {"properties": on_spark({RUNTIME: value})}, ["default"], ["native"], "engine LIGHTNING"),
    ("cluster", lambda value: {"properties": on_spark({ENGINE: value})}, ["default"], ["lightningEngine"], "--engine"),
    ("cluster", lambda value: {"properties": {value: "1"}}, ["spark:a", "core:a", "yarn:a"], ["spark.a"], "prefixed"),
    ("cluster", lambda value: {"workerConfig": {"numInstances": value}}, [1, 2000], [-1, 2001], "0 to 2000"),
    ("cluster", lambda value: {"secondaryWorkerConfig": {"numInstances": value}}, [0, 1998], [-1], "0 to 2000"),
    ("cluster", lambda value: {"workerConfig": {"numInstances": value - 1}, "secondaryWorkerConfig": {"numInstances": 1}}, [2000], [2001], "0 to 2000"),
    ("cluster", lambda value: {"masterConfig": {"numInstances": value}}, [1, 3], [2, 4], "1 or 3"),
    ("cluster", lambda value: {"properties": on_spark({"spark.executor.cores": value})}, ["1", "5"], ["0"], "1 to 1024"),
    ("cluster", lambda value: {"properties": on_spark({f"{SCALING}.enabled": "true", f"{SCALING}.maxExecutors": value})}, ["2"], ["1"], "at least 2"),
    ("cluster", lambda value: {"lifecycleConfig": {"idleDeleteTtl": f"{value}s"}}, [600, DAYS_14], [0, DAYS_14 + 1], "14 days"),
    ("cluster", lambda value: {"name": value}, ["a", "a" * 51, "a-1"], ["", "a" * 52, "A", "1a", "a-", "a_b", "..", "a;b"], "clusterName"),
    ("cluster", lambda value: {"labels": labels(value)}, [32], [33], "0 to 32"),
    ("cluster", lambda value: {"labels": {value: ""}}, ["a" * 63, "é_-1"], ["", "a" * 64, "A", "1a", "a b"], "label"),
    ("cluster", lambda value: {"labels": {"a": value}}, ["", "1" * 63], ["1" * 64, "A", "a.b"], "label"),
    ("cluster", lambda value: {"configBucket": value}, ["mine"], ["../mine", "a/b"], "bucket"),
    ("job", lambda value: {"properties": {RUNTIME: value}}, ["default"], ["native"], "engine LIGHTNING"),
    ("job", lambda value: {"properties": {RUNTIME: value}, "on": FAST}, ["default", "native"], ["velox"], RUNTIME),
    ("job", lambda value: {"properties": {ENGINE: value}}, ["default"], ["lightningEngine"], "when it is created"),
    ("job", lambda value: {"properties": {ENGINE: value}, "on": FAST}, ["lightningEngine"], ["default"], "when it is created"),
    ("job", lambda value: {"name": value}, ["J_1", "j" * 100], ["j" * 101, "-j", "j.j", "$(id)"], "jobId"),
    ("job", lambda value: {"scheduling": {"maxFailuresPerHour": value}}, [0, 10], [-1, 11], "0 to 10"),
    ("job", lambda value: {"scheduling": {"maxFailuresTotal": value}}, [0, 240], [-1, 241], "0 to 240"),
    ("job", lambda value: python_job(mainPythonFileUri=value), ["gs://b/a.py#17", "file:///a.py"], ["", "a.py", "--help", "gs://b/../a.py", "gs://b/a.py#../b"], ""),
    ("job", lambda value: python_job(archiveUris=[value]), ["gs://b/a.tar", "gs://b/a.zip#env"], ["gs://b/a.rar"], "archiveUris"),
    ("job", lambda value: python_job(args=["a" * (value - 1)]), [32768], [32769], "0 to 32768"),
    ("job", lambda value: python_job(loggingConfig={"driverLogLevels": {"root": value}}), ["DEBUG", 5], ["LOUD", 9], "ALL"),
    ("batch", lambda value: {"version": value}, ["1.2", "2.2", "2.3", "2.3.14", "3.0"], ["2.4", "3", "4.0", "new"], "2.3, 3.0"),
    ("batch", lambda value: {"version": value, "properties": PREMIUM | NATIVE}, ["2.3", "3.0"], ["2.2", "1.2"], "2.3 or 3.0"),
    ("batch", lambda value: {"version": value, "properties": PREMIUM | {ENGINE: "default"}}, ["2.2"], [], ""),
    ("batch", lambda value: {"version": value, "properties": PREMIUM | {"spark.dataproc.driver.compute.tier": "standard"}}, ["3.0"], [], ""),
    ("batch", lambda value: {"program": PYTHON, "properties": {"spark.executor.memory": value}}, ["2926m", "21212m"], ["2925m", "21213m"], "4096m to 29696m"),
    ("batch", lambda value: {"properties": {f"spark.dataproc.driverEnv.{value}": "1"}}, ["A", "_a1"], ["", "1A", "A-B"], "variable"),
    ("batch", lambda value: {"properties": {f"spark.executorEnv.{value}": "1"}}, ["A", "_a1"], ["", "1A", "A;B"], "variable"),
    ("batch", lambda value: {"properties": {f"spark.log.level.{value}": "warn"}}, ["a.b_c"], ["", "a..b", "a,b"], "package"),
    ("batch", lambda value: {"name": value}, ["abcd", "1" * 63], ["abc", "1" * 64, "Abcd", "-abc", "a_bc"], "4 to 63"),
    ("batch", lambda value: ttl("ttl", value), [600, DAYS_14], [0, DAYS_14 + 1], "14 days"),
    ("session", lambda value: ttl("idleTtl", value), [600, DAYS_14], [0, DAYS_14 + 1], "14 days"),
    ("session", lambda value: {"properties": {"dataproc.tier": value}}, ["premium"], ["standard"], "premium for a session"),
    ("session", lambda value: {"properties": {RUNTIME: value}}, ["default"], ["native"], "lightningEngine"),
    ("session", lambda value: {"version": value, "properties": LIGHTNING | NATIVE}, ["2.3", "3.0"], ["2.2"], "2.3 or 3.0"),
    ("session", lambda value: {"version": value, "jupyterSession": {}}, ["2.3"], ["3.0"], "Jupyter"),
    ("session", lambda value: {"properties": {"spark.driver.cores": value}}, ["16"], ["2"], "4, 8, 16"),
    ("template", lambda value: {"properties": {ENGINE: value}}, ["default"], ["lightningEngine"], "dataproc.tier is premium"),
    ("template", lambda value: {"version": value, "properties": PREMIUM | LIGHTNING}, ["2.3", "3.0"], ["2.2"], "2.3 or 3.0"),
    ("template", lambda value: {"properties": {"spark.executor.instances": value}}, ["2"], ["1"], "2 to 2000"),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "request_with", "good", "bad", "named"), FIELDS)
def test_a_field(api, kind, request_with, good, bad, named):
    for value in good:
        api.accepts(kind, **request_with(value))
    for value in bad:
        api.refuses([named, str(value).removeprefix("gs://b/")], kind, **request_with(value))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (OLD_RUNTIME, "native"),
        ("dataproc.diagnostics.enabled", "true"),
        ("dataproc.gcsConnector.version", "3.0.0"),
        ("dataproc.sparkBqConnector.version", "0.42.0"),
        ("dataproc.profiling.enabled", "true"),
        ("dataproc.profiling.name", "nightly"),
    ],
)
def test_a_property_ends_with_runtime_2_3(api, key, value):
    api.accepts("batch", PREMIUM | {key: value}, "2.3")
    api.refuses([key, value, "2.3 or older"], "batch", PREMIUM | {key: value}, "3.0")


def runs_on(engine, runtime):
    return {ENGINE: engine, RUNTIME: runtime}


def tiers(compute):
    return {f"spark.dataproc.{role}.compute.tier": compute for role in ("driver", "executor")}


NATIVE_CLUSTER = FAST | {"properties": on_spark(NATIVE)}
STANDARD_DISK = {"spark.dataproc.executor.disk.tier": "standard"}


@pytest.mark.parametrize(
    ("kind", "options", "shown"),
    [
        ("cluster", {}, runs_on("default", "default") | {"spark.sql.ansi.enabled": "false"}),
        (
            "cluster",
            FAST | {"image": "3.0"},
            runs_on("lightningEngine", "default") | {"spark.sql.ansi.enabled": "true"},
        ),
        ("job", {}, runs_on("default", "default")),
        ("job", {"on": FAST}, runs_on("lightningEngine", "default")),
        ("job", {"on": FAST, "properties": NATIVE}, runs_on("lightningEngine", "native")),
        ("job", {"on": NATIVE_CLUSTER}, runs_on("lightningEngine", "native")),
        ("job", {"on": NATIVE_CLUSTER, "properties": {RUNTIME: "default"}}, runs_on("lightningEngine", "default")),
        ("batch", {}, runs_on("default", "default") | tiers("standard") | {"dataproc.tier": "standard"}),
        ("batch", {}, {"spark.driver.cores": "4", "spark.executor.instances": "2", "spark.sql.ansi.enabled": "false"}),
        ("batch", {"properties": {"spark.driver.cores": "16"}}, {"spark.dataproc.driver.disk.size": "1600g"}),
        ("batch", {"properties": PREMIUM}, runs_on("lightningEngine", "default") | tiers("premium") | STANDARD_DISK),
        ("batch", {"properties": PREMIUM | {OLD_RUNTIME: "native"}}, runs_on("lightningEngine", "native")),
        ("batch", {"properties": {f"{SCALING}.minExecutors": "5"}}, {"spark.executor.instances": "5"}),
        ("batch", {"properties": {f"{SCALING}.profile": "cost"}}, {f"{SCALING}.executorIdleTimeout": "120s"}),
        (
            "batch",
            {"properties": {f"{SCALING}.profile": "performance", f"{SCALING}.executorIdleTimeout": "9s"}},
            {
                "spark.executor.instances": "10",
                "spark.scheduler.excludeShuffleSkewExecutors": "true",
                f"{SCALING}.executorIdleTimeout": "9s",
            },
        ),
        ("session", {"version": "3.0"}, runs_on("default", "default") | PREMIUM | {"spark.sql.ansi.enabled": "true"}),
        ("session", {"properties": LIGHTNING}, runs_on("lightningEngine", "default")),
    ],
)
def test_describe_shows_the_defaults(api, kind, options, shown):
    assert shown.items() <= api.accepts(kind, **options)[0].items()


@pytest.mark.parametrize(
    ("kind", "options", "named"),
    [
        ("batch", {"properties": {"dataproc.gcsConnector.version": "3.0.0"}}, "dataproc.gcsConnector.version"),
        ("batch", {"properties": {"dataproc.sparkBqConnector.version": "0.42.0"}}, "dataproc.sparkBqConnector.version"),
        ("batch", {"properties": PREMIUM | {OLD_RUNTIME: "native"}}, "deprecated"),
        ("session", {"properties": {"dataproc.artifacts.remove": "iceberg"}}, "dataproc.artifacts.remove"),
        ("cluster", {"properties": {"core:fs.gs.client.type": "STORAGE_CLIENT"}}, "fs.gs.client.type"),
        ("cluster", {"properties": {"yarn:yarn.log-aggregation-enable": "true"}}, "yarn.log-aggregation-enable"),
        ("cluster", {"gceClusterConfig": {"metadata": {"GCS_CONNECTOR_VERSION": "3.0.0"}}}, "GCS_CONNECTOR_VERSION"),
        ("cluster", {"initializationActions": [{"executableFile": "gs://b/a.sh"}]}, "initializationActions"),
        ("job", {"properties": {"spark.hadoop.fs.gs.client.type": "STORAGE_CLIENT"}}, "fs.gs.client.type"),
        ("job", {"properties": {"spark.master": "yarn"}}, "spark.master"),
    ],
)
def test_what_has_no_effect_is_accepted_with_a_warning(api, kind, options, named):
    assert named in api.accepts(kind, **options)[1]
    assert api.accepts(kind)[1] == '""'


def test_native_execution_takes_any_machine_which_is_stored_and_shown(api):
    gpus = [{"acceleratorTypeUri": "nvidia-l4", "acceleratorCount": 1}]
    workers = {"numInstances": 2, "machineTypeUri": "t2a-standard-4", "accelerators": gpus}
    _, path = api.cluster(**NATIVE_CLUSTER, image="2.3-ubuntu22-arm", workerConfig=workers)
    config = api.plane.rest("GET", path)["config"]
    assert (config["workerConfig"], config["softwareConfig"]["imageVersion"]) == (workers, "2.3-ubuntu22-arm")


def test_the_engine_may_be_beside_the_config_and_is_then_fixed(api):
    name = fresh_name()
    api.plane.rest("POST", f"{REGION}/clusters", {"clusterName": name} | FAST)
    answer = api.plane.rest("PATCH", f"{REGION}/clusters/{name}?updateMask=config.engine", {"config": {"engine": 1}})
    assert answer["error"]["status"] == "INVALID_ARGUMENT" and "fixed" in answer["error"]["message"]
    assert api.plane.rest("GET", f"{REGION}/clusters/{name}")["config"]["engine"] == "LIGHTNING"


def test_what_fulmen_cannot_run_is_refused_by_name(api):
    api.refuses(["Hive", "not supported"], "job", hiveJob={})
    api.refuses(["Notebook", "not supported"], "batch", program={"pysparkNotebookBatch": {}})
    api.refuses(["3.0", "SparkR"], "batch", version="3.0", program={"sparkRBatch": {"mainRFileUri": "gs://b/a.R"}})
    api.refuses(["enableKerberos"], "cluster", securityConfig={"kerberosConfig": {"enableKerberos": True}})
