"""Caches, checkpoints and local data in staged queries: what executors keep of them, and for how long."""

import re
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import eventually, rows
from executors import Manual
from pyspark import StorageLevel

EXECUTION = "spark.fulmen.execution"
STAGED = {EXECUTION: "staged"}
FETCHED = "executor_cache_fetched_bytes_total"
COLUMNS = [
    "id",
    "uuid() AS text",
    "CAST(rand() * 1000 AS DECIMAL(20, 4)) AS price",
    "IF(id % 3 = 0, NULL, named_struct('a', array(id, NULL), 'm', map('k', id))) AS nested",
]
QUERIES = [
    "SELECT count(*) FROM t",
    "SELECT sum(hash(id, text, price, nested.a, nested.m['k'])) FROM t",
    "SELECT * FROM t WHERE id % 9973 < 2 ORDER BY id",
    "SELECT id, text, id FROM t LIMIT 5",
    "SELECT count(*), max(b.text) FROM t a JOIN t b ON a.id = b.id * 2 WHERE a.price > 500",
    "SELECT max(x) FROM (SELECT id AS x FROM t UNION ALL SELECT price FROM t)",
    "SELECT spark_partition_id() AS p, count(*), min(id) FROM t GROUP BY p ORDER BY p",
]


@pytest.fixture
def manual(start, tmp_path):
    return Manual(start, tmp_path)


@pytest.fixture
def session(manual, monkeypatch):
    def connect(conf):
        spark = manual.driver.session(conf)
        # The client gives a checkpoint to the default session.
        monkeypatch.setattr(type(spark), "_default_session", spark)
        return spark

    return connect


def fetched(executors):
    return sum(executor.metric(FETCHED) for executor in executors)


def total(frame, column):
    return frame.selectExpr(f"sum(hash({column}))").first()[0]


@pytest.mark.parametrize("keep", ["cache", "localCheckpoint"])
def test_executors_answer_from_kept_rows_as_the_driver_does(manual, session, mode, keep):
    executors = [manual.executor(), manual.executor()]
    spark = session(mode | {"spark.sql.files.maxPartitionBytes": "2m"})
    frame = getattr(spark.range(0, 100_000, 1, 3).selectExpr(*COLUMNS), keep)()
    frame.createTempView("t")
    answers = [rows(spark.sql(query)) for query in QUERIES]
    assert fetched(executors) == 0
    spark.conf.set(EXECUTION, "staged")
    for _ in range(2):
        assert [rows(spark.sql(query)) for query in QUERIES] == answers
    assert fetched(executors) > 0


@pytest.mark.parametrize("level", [StorageLevel.MEMORY_AND_DISK, StorageLevel.DISK_ONLY])
def test_each_column_is_fetched_once_and_freed_with_its_cache(manual, level):
    executors = [manual.executor(), manual.executor()]
    frame = manual.driver.session(STAGED).range(400_000).selectExpr("rand(1) AS a", "rand(2) AS b").persist(level)
    for column in "ab":
        before, answer = fetched(executors), total(frame, column)
        after = fetched(executors)
        assert after - before == pytest.approx(400_000 * 8, rel=0.1)
        assert [total(frame, column) for _ in range(5)] == [answer] * 5
        assert fetched(executors) == after
    for executor in executors:
        eventually(lambda e=executor: not e.metric("executor_tasks_running"))
        assert not executor.is_empty()
        assert (executor.metric("memory_reserved_bytes") > 0) == level.useMemory
    frame.unpersist()
    eventually(lambda: all(executor.is_empty() for executor in executors))


def test_local_data_is_freed_with_its_session(manual):
    executor, spark = manual.executor(), manual.driver.session(STAGED)
    assert spark.createDataFrame(pa.table({"n": range(500_000)})).groupBy().sum("n").first()[0] == sum(range(500_000))
    assert fetched([executor]) > 0
    spark.stop()
    eventually(executor.is_empty)


def test_a_checkpoint_outlives_its_executors(manual, session):
    first = manual.executor()
    frame = session(STAGED).range(100_000).selectExpr("uuid() AS text").localCheckpoint()
    answer = total(frame, "text")
    first.process.kill()
    second = manual.executor()
    assert total(frame, "text") == answer
    assert fetched([second]) > 0


def test_a_cache_larger_than_any_process_stays_within_their_limits(start, tmp_path):
    megabytes = 32
    manual = Manual(start, tmp_path, f"--conf=spark.driver.memory={megabytes}m")
    executor = manual.executor(f"--conf=spark.executor.memory={megabytes}m")
    frame = manual.driver.session(STAGED).range(1_500_000).selectExpr("repeat(uuid(), 5) AS text").cache()
    answer, once = total(frame, "text"), fetched([executor])
    assert (total(frame, "text"), fetched([executor])) == (answer, once)
    for process in [manual.driver, executor]:
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        assert peak / 1024 < 1.3 * megabytes + 150


def test_auto_stages_a_query_of_a_large_cache(manual):
    executor, spark = manual.executor(), manual.driver.session()
    frame = spark.range(400_000).selectExpr("rand() AS a").cache()
    answer = total(frame, "a")
    assert fetched([executor]) == 0
    spark.conf.set("spark.fulmen.execution.stagedMinBytes", "2m")
    assert total(frame, "a") == answer
    assert fetched([executor]) > 0
