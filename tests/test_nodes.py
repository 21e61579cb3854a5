"""Clusters, jobs, batches and sessions as real processes."""

import io
import json
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Process, eventually, run_fulmen
from pyspark.sql import functions as F
from pyspark.sql.connect.session import SparkSession
from workloads import LOCATION, REGION, STAGED, WAITING_JOB, Project, fresh_name, processes, release, runs

from controlplane import ControlPlane

RUNTIME = "spark.dataproc.lightningEngine.runtime"
WORKERS = "spark.fulmen.granted.executor.instances"

SURROUNDINGS = """
import logging, os, sys
from pyspark.sql import SparkSession, functions as F
import helper

def seen(_=None):
    return " ".join([os.environ["SIDE"], open("note.txt").read(), open("packed/inner/a").read(), helper.WORD])

spark = SparkSession.builder.getOrCreate()
spark.sparkContext.setLogLevel("WARN")
print(seen(), sys.argv[1:], "AGENT_SECRET" in os.environ, logging.getLogger("mine").level)
print(spark.range(9).select(F.udf(seen)("id")).distinct().first()[0])
print(spark.read.text(sys.argv[1]).count(), "lines", file=sys.stderr)
"""


def tar(name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo(name)
        entry.size = 8
        archive.addfile(entry, io.BytesIO(b"unpacked"))
    return packed.getvalue()


def zipped(name):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(name, "unpacked")
    return packed.getvalue()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A control plane without SPARK_HOME, which has the cluster `main`."""
    folder = tmp_path_factory.mktemp("plane")
    plane = ControlPlane("--data-dir", folder, env={"SPARK_HOME": "", "AGENT_SECRET": "1"})
    try:
        project = Project(plane)
        project.folder = folder
        properties = {
            RUNTIME: "native",
            "spark.dataproc.driverEnv.SIDE": "driver",
            "spark.executorEnv.SIDE": "executor",
        }
        project.finish(project.create_cluster("main", properties))
        yield project
    finally:
        plane.stop()


@pytest.fixture
def project(start, tmp_path):
    return Project(start(ControlPlane, "--data-dir", tmp_path))


def test_a_clusters_nodes_follow_its_state_and_size(project, tmp_path):
    def nodes():
        return [len(processes(tmp_path, program)) for program in ["fulmen-driver", "fulmen-executor"]]

    cluster, path = project.finish(project.create_cluster("c")), f"{REGION}/clusters/c"
    assert nodes() == [1, 2]
    assert cluster["config"]["workerConfig"]["instanceNames"] == ["c-w-0", "c-w-1"]
    assert cluster["config"]["softwareConfig"]["properties"][f"spark:{WORKERS}"] == "2"
    project.sql("c", "CREATE TABLE kept AS SELECT id FROM range(100)")
    for count in [3, 2]:
        config = {"config": {"workerConfig": {"numInstances": count}}}
        project.finish(project.call("PATCH", f"{path}?updateMask=config.worker_config.num_instances", config))
        assert nodes() == [1, count]
    project.finish(project.call("POST", f"{path}:stop", {}))
    assert processes(tmp_path) == []
    project.finish(project.call("POST", f"{path}:start", {}))
    assert "4950" in project.sql("c", "SELECT sum(id) FROM kept", properties=STAGED)

    job = project.submit("c", pysparkJob=project.script(WAITING_JOB, tmp_path / "runs"))
    eventually(lambda: runs(tmp_path / "runs"))
    project.delete_cluster("c")
    assert "its cluster was deleted" in project.job_end(job, "ERROR")["status"]["details"]
    assert processes(tmp_path) == [] and list((tmp_path / "nodes").iterdir()) == []


def test_a_cluster_whose_master_cannot_start_says_why(project, tmp_path):
    outcome = project.outcome(project.create_cluster("c", {"spark.archives": f"file://{tmp_path}/absent.zip"}))
    assert "absent.zip cannot be read" in outcome["error"]["message"]
    assert project.cluster("c")["status"]["state"] == "ERROR"
    eventually(lambda: not processes(tmp_path))


@pytest.mark.parametrize("asked", [{}, {RUNTIME: "default"}])
def test_describe_shows_the_runtime_that_ran(shared, asked):
    sql = {"queryList": {"queries": [f"SET {RUNTIME} -- a comment", "SELECT '${word}'"]}, "properties": asked}
    job = shared.job_end(shared.submit("main", sparkSqlJob=sql | {"scriptVariables": {"word": "filled"}}))
    shown, output = job["sparkSqlJob"]["properties"], shared.output(job)
    assert (shown[RUNTIME], shown["spark.fulmen.ranOn"]) == (asked.get(RUNTIME, "native"), "fulmen")
    assert shown[RUNTIME] in output and "filled" in output
    assert [status["state"] for status in job["statusHistory"]] == ["PENDING", "SETUP_DONE", "RUNNING"]


def test_a_script_and_its_functions_have_their_files_and_environment(shared):
    lines = shared.stage("lines.txt", "a\nb\nc\n")
    script = shared.script(
        SURROUNDINGS,
        lines,
        "$(x) '; y",
        pythonFileUris=[shared.stage("helper.py", "WORD = 'helped'")],
        fileUris=[shared.stage("note.txt", "noted")],
        archiveUris=[shared.stage("a.tgz", tar("inner/a")) + "#packed"],
        loggingConfig={"driverLogLevels": {"mine": "DEBUG"}},
        properties=STAGED,
    )
    lines_printed = shared.run("main", pysparkJob=script).splitlines()
    assert [line for line in lines_printed if "pandas" not in line] == [
        f"driver noted unpacked helped {[lines, '$(x) ' + chr(39) + '; y']} False 10",
        "executor noted unpacked helped",
        "3 lines",
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tgz", tar("../../out"), "leads outside"),
        ("a.zip", zipped("/out"), "leads outside"),
        ("a.zip", b"junk", "cannot be unpacked"),
    ],
    ids=["tar", "zip", "junk"],
)
def test_a_bad_archive_fails_the_job_before_it_runs(shared, name, content, cause):
    script = shared.script("print('ran')", archiveUris=[shared.stage(name, content)])
    job = shared.job_end(shared.submit("main", pysparkJob=script), "ERROR")
    assert cause in job["status"]["details"] and shared.output(job) == ""


def test_a_missing_file_is_named(shared):
    job = shared.submit("main", sparkSqlJob={"queryFileUri": shared.stage("a.sql", "SELECT 1") + "x"})
    assert "a.sqlx cannot be read" in shared.job_end(job, "ERROR")["status"]["details"]


def test_a_failed_job_runs_again_only_as_often_as_it_asks(shared):
    sql = {"queryList": {"queries": ["SELECT 'attempt' || 'ed' AS a", "SELECT * FROM absent"]}}
    for scheduling, attempts in [({}, 1), ({"maxFailuresPerHour": 2}, 3)]:
        job = shared.job_end(shared.submit("main", sparkSqlJob=sql, scheduling=scheduling), "ERROR")
        assert "TABLE_OR_VIEW_NOT_FOUND" in job["status"]["details"]
        assert shared.output(job).count("attempted") == attempts


def test_output_is_live_and_cancelling_ends_all_that_the_job_started(shared, tmp_path):
    job = shared.submit("main", pysparkJob=shared.script(WAITING_JOB, tmp_path / "runs"))
    eventually(lambda: "before" in shared.output(shared.job(job)))
    assert processes(shared.folder, "sleep")
    shared.call("POST", f"{REGION}/jobs/{job}:cancel", {})
    shared.job_end(job, "CANCELLED")
    assert not processes(shared.folder, "sleep")


def test_long_output_arrives_whole(shared):
    output = shared.run("main", pysparkJob=shared.script("print(*range(400000), sep='\\n')"))
    assert output.split()[-400000:] == [str(number) for number in range(400000)]


def test_jvm_jobs_are_refused_without_spark_home(shared):
    job = {"placement": {"clusterName": "main"}, "sparkJob": {"mainJarFileUri": "gs://staged/a.jar"}}
    status, reply = shared.send("POST", f"{REGION}/jobs:submit", json.dumps({"job": job}).encode())
    assert status == 400 and b"SPARK_HOME" in reply
    job = shared.submit("main", pysparkJob=shared.script("import pyspark\npyspark.SparkContext().range(3)"))
    assert "It uses SparkContext, for which SPARK_HOME" in shared.job_end(job, "ERROR")["status"]["details"]


def test_a_failed_batch_leaves_diagnostics_and_a_profile(shared):
    name, properties = fresh_name(), {f"dataproc.{part}.enabled": "true" for part in ["diagnostics", "profiling"]}
    script = shared.script("def culprit():\n    raise KeyError('lost')\nculprit()")
    shared.outcome(shared.create_batch(name, properties | {"spark.log.level": "INFO"}, pysparkBatch=script))
    batch = shared.batch(name)
    assert batch["state"] == "FAILED" and "KeyError: 'lost'" in batch["stateMessage"]
    assert b"culprit" in shared.read(batch["runtimeInfo"]["endpoints"]["Profile"] + "/python.txt")
    with tarfile.open(fileobj=io.BytesIO(shared.read(batch["runtimeInfo"]["diagnosticOutputUri"]))) as archive:
        assert b"KeyError" in archive.extractfile("diagnostics/driveroutput.log").read()
        assert b"INFO" in archive.extractfile(f"diagnostics/logs/{name}-m.log").read()
        assert json.load(archive.extractfile("diagnostics/resource.json"))["state"] == "FAILED"


def test_a_session_scales_with_its_tasks_and_has_its_archives(project, tmp_path):
    scaling = {"maxExecutors": "3", "executorAllocationRatio": "1", "executorIdleTimeout": "1s"}
    properties = {f"spark.dynamicAllocation.{key}": value for key, value in scaling.items()} | STAGED
    properties |= {"spark.archives": project.stage("a.zip", zipped("a")), "spark.sql.files.maxPartitionBytes": "1k"}
    session = project.finish(project.create_session("session", properties))
    spark = SparkSession(session["runtimeInfo"]["endpoints"]["Spark Connect Server"])

    def read_once_grown(_):
        import os
        import time

        while not os.path.exists(f"{tmp_path}/runs.go"):
            time.sleep(0.02)
        with open("a.zip/a") as file:
            return file.read()

    def workers():
        return project.session("session")["runtimeConfig"]["properties"][WORKERS]

    with ThreadPoolExecutor() as pool:
        query = pool.submit(spark.range(0, 20000, 1, 40).select(F.udf(read_once_grown)("id")).distinct().collect)
        try:
            eventually(lambda: workers() == "3" or query.done())
        finally:
            release(tmp_path / "runs")
        assert [row[0] for row in query.result()] == ["unpacked"]
    eventually(lambda: workers() == "2" and len(processes(tmp_path, "fulmen-executor")) == 2)
    spark.stop()
    project.finish(project.call("POST", f"{LOCATION}/sessions/session:terminate", {}))
    assert processes(tmp_path) == []


def test_agents_run_the_nodes_of_their_roles_and_projects(start, tmp_path):
    tokens = {name: name.ljust(20, "x") for name in ["editor", "worker", "other"]}
    grants = [
        f"me editor p {tokens['editor']}",
        f"ours worker p {tokens['worker']}",
        f"theirs worker q {tokens['other']}",
    ]
    (tmp_path / "access").write_text("\n".join(grants))
    plane = start(ControlPlane, "--no-local-nodes", "--access-file", tmp_path / "access")
    project, join = Project(plane, tokens["editor"]), ["agent", "--control-plane", f"http://{plane.grpc}"]

    def agent(folder, token, roles):
        options = ["--roles", roles, "--work-dir", tmp_path / folder]
        started = start(Process, "fulmen", *join, *options, env={"FULMEN_TOKEN": tokens[token]})
        started.wait_for("Registered as")
        return started

    assert "refuses this agent" in run_fulmen(*join, "--work-dir", tmp_path, check=False).stderr
    agent("theirs", "other", "master,worker")
    creation = project.create_cluster("c")
    eventually(lambda: "no node agent" in project.cluster("c")["status"].get("detail", ""))
    agent("masters", "worker", "master")
    first = agent("first", "worker", "worker")
    project.finish(creation)
    assert len(processes(tmp_path / "masters", "fulmen-driver")) == 1
    assert len(processes(tmp_path / "first", "fulmen-executor")) == 2

    agent("second", "worker", "worker")
    first.stop()
    assert first.process.returncode == 0 and processes(tmp_path / "first") == []
    eventually(lambda: len(processes(tmp_path / "second", "fulmen-executor")) == 2)
    queries = ["CREATE TABLE t AS SELECT id FROM range(100)", "SELECT sum(id) FROM t"]
    assert "4950" in project.sql("c", *queries, properties=STAGED)
    assert processes(tmp_path / "theirs") == []
