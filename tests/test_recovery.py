"""kill -9 of each part, during creates and jobs: nothing is lost, run twice, left hanging or orphaned."""

import os
import signal

import pytest
from conftest import Process, eventually
from workloads import STAGED, WAITING_JOB, Project, kill, processes, release, runs

from controlplane import ControlPlane, Etcd

SUM = "SELECT sum(id) FROM range(100)"
# Each task notes its worker, and then waits as WAITING_JOB does.
WAITING_QUERY = """
import os, sys, time
from pyspark.sql import SparkSession, functions as F
marker = sys.argv[1]

def wait(ids):
    open(marker + ".task", "a").close()
    while not os.path.exists(marker + ".go"):
        time.sleep(0.02)
    return ids

with open(marker, "a") as runs:
    print("run", file=runs)
spark = SparkSession.builder.getOrCreate()
print(spark.range(0, 1000, 1, 4).select(F.sum(F.udf(wait, "long")("id"))).first()[0])
"""


def crash(process):
    process.process.kill()
    process.process.wait()


def begin(project, marker, cluster="c", **job):
    job_id = project.submit(cluster, pysparkJob=project.script(WAITING_JOB, marker), **job)
    eventually(lambda: runs(marker))
    return job_id


@pytest.fixture
def project(start, tmp_path):
    project = Project(start(ControlPlane, "--data-dir", tmp_path))
    yield project
    crash(project.plane)
    eventually(lambda: not processes(tmp_path))


@pytest.mark.parametrize("program", ["fulmen-driver", "fulmen-executor", "fulmen-supervisor"])
def test_a_node_that_dies_during_a_create_is_replaced(project, tmp_path, program):
    creation = project.create_cluster("c")
    kill(eventually(lambda: processes(tmp_path, program))[0])
    project.finish(creation)
    eventually(lambda: [len(processes(tmp_path, f"fulmen-{name}")) for name in ["driver", "executor"]] == [1, 2])
    assert "4950" in project.sql("c", SUM, properties=STAGED)
    project.delete_cluster("c")
    assert processes(tmp_path) == []


def test_nodes_that_hang_are_replaced(project, tmp_path):
    hung = set()
    for name, program in [("a", "fulmen-executor"), ("b", "fulmen-driver")]:
        earlier = set(processes(tmp_path, program))
        project.finish(project.create_cluster(name, {"spark.fulmen.cluster.peerTimeout": "1s"}))
        hung.add(pid := min(set(processes(tmp_path, program)) - earlier))
        os.kill(pid, signal.SIGSTOP)
    eventually(lambda: not hung & set(processes(tmp_path)) and len(processes(tmp_path, "fulmen-executor")) == 4)
    for name in "ab":
        assert "4950" in project.sql(name, SUM, properties=STAGED)


def test_a_job_outlives_its_workers(project, tmp_path):
    project.finish(project.create_cluster("c"))
    job = project.submit("c", pysparkJob=project.script(WAITING_QUERY, tmp_path / "runs", properties=STAGED))
    eventually((tmp_path / "runs.task").exists)
    killed = processes(tmp_path, "fulmen-executor")
    for pid in killed:
        kill(pid)
    eventually(lambda: len(set(processes(tmp_path, "fulmen-executor")) - set(killed)) == 2)
    release(tmp_path / "runs")
    assert "499500" in project.output(project.job_end(job)) and runs(tmp_path / "runs") == 1
    project.delete_cluster("c")
    assert processes(tmp_path) == []


def test_a_masters_jobs_fail_with_it_unless_they_ask_to_be_restarted(project, tmp_path):
    project.finish(project.create_cluster("c"))
    project.sql("c", "CREATE TABLE kept AS SELECT id FROM range(100)")
    once, again = tmp_path / "once", tmp_path / "again"
    jobs = [begin(project, once), begin(project, again, scheduling={"maxFailuresTotal": 1})]
    kill(*processes(tmp_path, "fulmen-driver"))
    assert "master was lost" in project.job_end(jobs[0], "ERROR")["status"]["details"]
    eventually(lambda: runs(again) == 2)
    release(again)
    project.job_end(jobs[1])
    assert "4950" in project.sql("c", "SELECT sum(id) FROM kept", properties=STAGED)
    assert (runs(once), runs(again), processes(tmp_path, "sleep")) == (1, 2, [])


def test_a_batch_fails_with_its_master(project, tmp_path):
    operation = project.create_batch("batch", pysparkBatch=project.script(WAITING_JOB, tmp_path / "runs"))
    eventually(lambda: runs(tmp_path / "runs"))
    kill(*processes(tmp_path, "fulmen-driver"))
    assert "master was lost" in project.outcome(operation)["error"]["message"]
    assert (runs(tmp_path / "runs"), processes(tmp_path)) == (1, [])


def test_a_restarted_control_plane_goes_on_with_all_that_it_acknowledged(project, start, tmp_path):
    project.finish(project.create_cluster("c"))
    running = begin(project, tmp_path / "job")
    batch = project.create_batch("batch", pysparkBatch=project.script(WAITING_JOB, tmp_path / "batch"))
    eventually(lambda: runs(tmp_path / "batch"))
    creation = project.create_cluster("late")
    crash(project.plane)
    eventually(lambda: not processes(tmp_path) and not list((tmp_path / "nodes").iterdir()))

    project.plane = start(ControlPlane, "--data-dir", tmp_path)
    assert project.finish(creation)["status"]["state"] == "RUNNING"
    assert "agent was lost" in project.job_end(running, "ERROR")["status"]["details"]
    assert "error" in project.outcome(batch)
    assert "4950" in project.sql("c", SUM, properties=STAGED)
    assert (runs(tmp_path / "job"), runs(tmp_path / "batch")) == (1, 1)


def test_the_next_leader_replaces_the_nodes_of_a_dead_one(start, tmp_path):
    etcd = start(Etcd)
    leader = start(ControlPlane, "--etcd", etcd.url, "--data-dir", tmp_path / "first")
    project = Project(leader)
    # Only a leader finishes a create, so the second replica is none.
    project.finish(project.create_cluster("c"))
    follower = start(ControlPlane, "--etcd", etcd.url, "--data-dir", tmp_path / "second")
    running, creation = begin(project, tmp_path / "runs"), project.create_cluster("late")
    crash(leader)

    project.plane = follower
    waiting = project.submit("c", sparkSqlJob={"queryList": {"queries": [SUM]}, "properties": STAGED})
    project.finish(creation)
    project.job_end(running, "ERROR")
    assert "4950" in project.output(project.job_end(waiting))
    assert (runs(tmp_path / "runs"), processes(tmp_path / "first")) == (1, [])
    for name in ["c", "late"]:
        project.delete_cluster(name)
    assert processes(tmp_path) == []


def test_jobs_on_agents_outlive_the_leader_and_nodes_outlive_an_agent(start, tmp_path):
    options = ["--etcd", start(Etcd).url, "--no-local-nodes"]
    leader = start(ControlPlane, *options)
    project = Project(leader)
    creation = project.create_cluster("c")
    eventually(lambda: "no node agent" in project.cluster("c")["status"].get("detail", ""))
    follower = start(ControlPlane, *options)
    join = ["agent", "--control-plane", f"http://{leader.grpc},http://{follower.grpc}", "--work-dir"]
    first = start(Process, "fulmen", *join, tmp_path / "first")
    project.finish(creation)
    job = begin(project, tmp_path / "runs")
    eventually(lambda: "before" in project.output(project.job(job)))
    crash(leader)

    project.plane = follower
    release(tmp_path / "runs")
    assert project.output(project.job_end(job)).split()[-2:] == ["before", "after"]
    job = begin(project, tmp_path / "lost")
    start(Process, "fulmen", *join, tmp_path / "second")
    crash(first)
    project.job_end(job, "ERROR")
    assert "4950" in project.sql("c", SUM, properties=STAGED)
    assert (runs(tmp_path / "runs"), runs(tmp_path / "lost"), processes(tmp_path / "first")) == (1, 1, [])
