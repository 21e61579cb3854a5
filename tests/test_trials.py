"""The trials of a cluster in bench/, briefly."""

import os
import re
import subprocess
import sys

import pytest
from conftest import BIN, DEADLINE, ROOT

JOIN = """
    SELECT c_nationkey, count(*), sum(l_quantity) FROM lineitem JOIN orders ON l_orderkey = o_orderkey
    JOIN customer ON o_custkey = c_custkey GROUP BY c_nationkey"""


def trial(name, *options):
    command = [sys.executable, "-m", f"bench.{name}", *map(str, options)]
    environment = os.environ | {"FULMEN_BIN_DIR": str(BIN)}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=DEADLINE)


@pytest.fixture
def inputs(tpch, tmp_path):
    (tmp_path / "q1.sql").write_text(JOIN)
    return ["--data", tpch, "--queries", tmp_path, "--conf", "spark.sql.files.maxPartitionBytes=32k"]


def test_answers_survive_each_kind_of_fault_between_namespaces(inputs):
    done = trial("faults", *inputs, "--faults", 4, "--conf", "spark.fulmen.cluster.peerTimeout=2s")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(re.findall(r"^ +\d (\w+)", done.stdout, re.MULTILINE)) == ["cut", "kill", "pause", "split"]


def test_the_soak_reports_a_wrong_answer_and_no_other(inputs, tmp_path):
    # The two engines name the type differently.
    (tmp_path / "q2.sql").write_text("SELECT typeof(1)")
    done = trial("soak", *inputs, "--clients", 8, "--seconds", 3)
    assert done.returncode == 1, done.stdout + done.stderr
    problems = set(re.findall(r"FAILED: ((?:q|a ).*)", done.stdout))
    assert problems == {"q2: the answer differs from DuckDB's"}, done.stdout + done.stderr


def test_the_costs_count_tasks_and_blocks():
    done = trial("costs", "--tasks", 20, "--width", 8, "--idle", 1, "--seconds", 0.1)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"^(task|block) +(\d+)", done.stdout, re.MULTILINE) == [("task", "18"), ("block", "48")]
