"""Partitions, samples and caches, in the driver and on executors. The expected rows are Spark's."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import Server, rows
from pyspark import StorageLevel
from pyspark.sql.connect import functions as F
from pyspark.sql.connect.session import SparkSession

# Even a few thousand rows then take several tasks.
STAGED = {"spark.fulmen.execution": "staged", "spark.sql.files.maxPartitionBytes": "16k"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    server = Server("--executors", 2, "--conf", f"spark.sql.warehouse.dir={tmp_path_factory.mktemp('warehouse')}")
    yield server
    server.stop()


@pytest.fixture(params=[{}, STAGED], ids=["local", "staged"])
def spark(cluster, mode, request, monkeypatch):
    session = cluster.session(mode | request.param | {"spark.default.parallelism": 2})
    # Checkpoints and type names go to whichever session is active.
    monkeypatch.setattr(SparkSession, "_default_session", session)
    yield session
    session.stop()


def partitions(frame):
    """The first column's values in each partition that has any."""
    found = {}
    for row in frame.select("*", F.spark_partition_id()).collect():
        found.setdefault(row[-1], []).append(row[0])
    return found


def test_arrangements(spark):
    twelve = spark.range(0, 12, 1, 2)
    assert partitions(spark.range(0, 2, 1, 5)) == {2: [0], 4: [1]}
    assert partitions(twelve.repartition(3, "id")) == {0: [3, 6, 7, 11], 1: [0], 2: [1, 2, 4, 5, 8, 9, 10]}
    assert {number: len(ids) for number, ids in partitions(spark.range(0, 13, 1, 2).repartition(5)).items()} == {
        0: 3,
        1: 2,
        2: 2,
        3: 2,
        4: 4,
    }
    assert partitions(twelve.repartitionByRange(3, F.desc("id"))) == {
        0: [8, 9, 10, 11],
        1: [4, 5, 6, 7],
        2: [0, 1, 2, 3],
    }
    assert partitions(spark.range(0, 12, 1, 5).coalesce(2)) == {0: [0, 1, 2, 3], 1: [4, 5, 6, 7, 8, 9, 10, 11]}
    assert partitions(spark.range(0, 4, 1, 2).sortWithinPartitions(F.desc("id"))) == {0: [1, 0], 1: [3, 2]}
    assert partitions(twelve.repartition("id")) == {0: [0, 5, 1, 3, 2, 4, 7, 6, 9, 10, 8, 11]}


def test_local_data_is_split_only_when_it_is_distributed(spark):
    five = spark.createDataFrame([(n,) for n in range(5)])
    assert partitions(five) == {0: [0, 1, 2, 3, 4]}
    assert partitions(five.sample(1.0)) == {0: [0, 1], 1: [2, 3, 4]}


def test_a_row_group_is_in_the_partition_that_holds_its_middle(spark, tmp_path):
    path = str(tmp_path / "groups.parquet")
    pq.write_table(pa.table({"id": range(5000)}), path, row_group_size=1000, compression="none", use_dictionary=False)
    for most_bytes, starts in [(10_000, [0, 1000, 2000, 4000]), (18_000, [0, 2000, 4000])]:
        spark.conf.set("spark.sql.files.maxPartitionBytes", most_bytes)
        found = partitions(spark.read.parquet(path))
        assert {number: ids[0] for number, ids in found.items()} == dict(enumerate(starts))


def test_samples(spark):
    def ids(frame):
        return [row[0] for row in frame.collect()]

    assert ids(spark.range(0, 40, 1, 3).sample(0.3, 7)) == [0, 6, 8, 11, 15, 20, 23, 28, 29, 34, 35, 38]
    assert ids(spark.range(0, 20, 1, 3).sample(True, 1.2, 7))[:9] == [0, 0, 2, 2, 3, 4, 4, 4, 5]
    splits = spark.range(0, 20, 1, 3).select(20 - F.col("id")).randomSplit([1.0, 2.0], 5)
    assert [ids(split) for split in splits] == [
        [15, 16, 20, 8, 14, 1, 7],
        [17, 18, 19, 9, 10, 11, 12, 13, 2, 3, 4, 5, 6],
    ]


def test_many_rows_lie_alike_however_they_are_computed(cluster, spark):
    def summary(session):
        numbered = session.range(0, 50_000, 1, 7).withColumn("drawn", F.rand(1)).repartition(5)
        numbered = numbered.sortWithinPartitions("drawn").withColumn("number", F.monotonically_increasing_id())
        ranged = numbered.repartitionByRange(4, "drawn").withColumn("again", F.randn(2))
        digest = F.sum(F.hash("id", "drawn", "number", "again"))
        return sorted(rows(ranged.groupBy(F.spark_partition_id()).agg(F.count("*"), digest)))

    found = summary(spark)
    assert found == summary(cluster.session({"spark.fulmen.threads": 1}))
    assert [number for number, count, _ in found if 11_000 < count < 14_000] == [0, 1, 2, 3]


def test_partitions_become_files_and_python_calls(spark, tmp_path):
    def count_rows(batches):
        yield pd.DataFrame({"rows": [sum(map(len, batches))]})

    numbers = spark.range(0, 30_000, 1, 3)
    assert rows(numbers.mapInPandas(count_rows, "rows long")) == [(10_000,)] * 3
    for name, frame, files in [
        ("as_is", numbers, 3),
        ("more", numbers.repartition(5), 5),
        ("one", numbers.coalesce(1), 1),
    ]:
        frame.write.parquet(str(tmp_path / name))
        assert len(spark.read.parquet(str(tmp_path / name)).inputFiles()) == files
    spark.conf.set("spark.sql.files.maxPartitionBytes", "1m")
    read = partitions(spark.read.parquet(str(tmp_path / "as_is")))
    assert sorted(map(len, read.values())) == [10_000] * 3


def test_a_broadcast_hint_chooses_the_build_side(spark):
    joined = spark.range(10).join(F.broadcast(spark.range(20_000)), "id")
    side = re.search(r"build=(left|right).*\n((?:.*\n?)+)", joined._explain_string())
    left, right = re.split(r"\n +\+- ", side[2], maxsplit=1)
    assert "until 10 " in (right if side[1] == "left" else left)
    assert joined.count() == 10


def test_local_data_reaches_executors(spark):
    frame = spark.createDataFrame(pd.DataFrame({"n": range(30_000), "l": [["longer than twelve bytes"]] * 30_000}))
    assert rows(frame.groupBy("l").sum("n")) == [(["longer than twelve bytes"], 29_999 * 15_000)]


@pytest.mark.parametrize("level", [StorageLevel.MEMORY_ONLY, StorageLevel.DISK_ONLY], ids=["memory", "disk"])
def test_cached_rows_are_computed_once(spark, tmp_path, level):
    log = tmp_path / "calls"

    @F.udf("long")
    def logged(value):
        with open(log, "a") as calls:
            calls.write("x")
        return value

    frame = spark.range(0, 4, 1, 2).select("id", logged("id").alias("copy"), F.current_timestamp().alias("now"))
    frame.createTempView("before")
    frame.persist(level)
    assert not log.exists() and str(frame.storageLevel) == str(level)
    first = rows(frame)
    assert rows(frame) == first
    assert frame.withColumn("id", F.col("copy") + 1).join(frame.alias("other"), "id").count() == 3
    assert rows(spark.sql("SELECT sum(copy) FROM before")) == [(6,)]
    assert partitions(frame) == {0: [0, 1], 1: [2, 3]}
    assert log.read_text() == "x" * 4
    assert not frame.unpersist().storageLevel.useDisk
    frame.collect()
    assert log.read_text() == "x" * 8


def test_a_write_refreshes_the_cache_of_its_files_only(cluster, spark, tmp_path):
    paths = [str(tmp_path / parent / "data") for parent in "ab"]
    for path, count in zip(paths, [2, 3], strict=True):
        spark.range(count).write.parquet(path)
    cached, other = spark.read.parquet(paths[0]).cache(), spark.read.parquet(paths[1])
    assert (cached.count(), other.count(), other.is_cached) == (2, 3, False)
    cluster.session().range(5).write.mode("append").parquet(paths[0])
    assert (cached.count(), cached.is_cached) == (7, True)


def test_a_checkpoint_outlives_its_input(spark, tmp_path):
    spark.range(0, 20_000, 1, 2).write.parquet(str(tmp_path / "data"))
    source = spark.read.parquet(str(tmp_path / "data")).repartition(3, "id")
    before, kept = partitions(source), source.localCheckpoint()
    for file in (tmp_path / "data").iterdir():
        file.unlink()
    assert partitions(kept) == before


def test_what_memory_cannot_hold_goes_to_disk(start):
    spark = start(Server, "--conf", "spark.driver.memory=16m").session()
    cached = spark.range(3_000_000).repartition(4, "id").cache()
    assert rows(cached.agg(F.sum("id"))) == rows(cached.agg(F.sum("id"))) == [(2_999_999 * 1_500_000,)]
    assert "InMemoryTableScan" in cached._explain_string()
