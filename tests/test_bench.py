"""The benchmark command, at a tiny scale."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from conftest import BIN, DEADLINE, ROOT

from bench.report import same_rows


def test_it_makes_data_times_queries_and_reports_each_problem(tmp_path):
    queries = tmp_path / "queries"
    queries.mkdir()
    (queries / "q2.sql").write_text("SELECT l_returnflag, avg(l_quantity) FROM lineitem GROUP BY 1;")
    # The two engines name the type differently.
    (queries / "q10.sql").write_text("SELECT typeof(1)")
    (queries / "q11.sql").write_text("SELECT missing FROM nation")
    options = ["--scale", "0.001", "--data", tmp_path / "data", "--queries", queries, "--peers", "duckdb"]
    options += ["--modes", "standard", "--chart", tmp_path / "chart.svg"]
    done = subprocess.run(
        [sys.executable, "-m", "bench", "tpch", *options],
        cwd=ROOT,
        env=os.environ | {"FULMEN_BIN_DIR": str(BIN)},
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    assert done.returncode == 1, done.stderr
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines() if "|" in line]
    assert table[0] == ["seconds", "fulmen", "fulmen standard", "duckdb"]
    assert table[2][0] == "q2" and float(table[2][1]) > 0
    assert table[4] == ["q11", "failed", "failed", "failed"]
    assert "* fulmen q10: the answer differs from duckdb's" in done.stdout
    assert "* fulmen q11: [UNRESOLVED_COLUMN" in done.stdout
    assert "* fulmen q2" not in done.stdout
    labels = [text.text for text in ElementTree.parse(tmp_path / "chart.svg").findall("{*}text")]
    assert "the 2 queries" in labels[0] and {"fulmen", "fulmen standard", "duckdb"} < set(labels)


def test_answers_may_differ_only_in_order_and_rounding():
    assert same_rows([["a", 1, None], ["b", 0.333333, 2]], [["b", 1 / 3, 2], ["a", 1.0, None]])
    assert not same_rows([[1000.01]], [[1000.02]])
    assert not same_rows([[None]], [[0]])
    assert not same_rows([[1], [1]], [[1]])
    assert not same_rows([[1, 2]], [[1]])


def test_the_suites_over_events_run_and_agree_with_duckdb(tmp_path):
    for suite, peers in [("functions", ["duckdb"]), ("files", ["duckdb"]), ("pyspark", [])]:
        done = subprocess.run(
            [sys.executable, "-m", "bench", suite, "--scale", "0.0005", "--data", tmp_path, "--peers", *peers],
            cwd=ROOT,
            env=os.environ | {"FULMEN_BIN_DIR": str(BIN)},
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
