"""The shuffle writers, at any number of partitions, in the driver and on executors; and `fulmen loadtest shuffle`."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import Server, raises, rows, run_fulmen
from pyspark.errors import IllegalArgumentException, PySparkException
from pyspark.sql.connect import functions as F

WRITER = "spark.fulmen.shuffle.writer"
PARTITIONS = "spark.sql.shuffle.partitions"
ROWS = 60_000
GROUPED = f"SELECT count(*), sum(n * n) FROM (SELECT count(*) AS n FROM range({ROWS}) GROUP BY xxhash64(id % 20000))"
JOINED = f"SELECT count(*) FROM range({ROWS}) a JOIN range({ROWS}) b ON xxhash64(a.id) = xxhash64(b.id + 1)"


@pytest.fixture(scope="module")
def cluster():
    server = Server("--executors", 2, "--conf", "spark.driver.memory=128m", "--conf", "spark.executor.memory=128m")
    yield server
    server.stop()


@pytest.fixture(params=["local", "staged"])
def spark(cluster, request):
    # A few thousand rows then take several tasks.
    session = cluster.session({"spark.fulmen.execution": request.param, "spark.sql.files.maxPartitionBytes": "128k"})
    yield session
    session.stop()


def check_repartitioning(spark, partitions, count=ROWS):
    """Each row comes once and whole, in Spark's partition, and the rows of a partition keep their order."""
    shuffled = spark.range(count).withColumn("text", F.md5(F.hex("id"))).repartition(partitions, "text")
    table = shuffled.selectExpr(
        "spark_partition_id() AS place", "id", f"pmod(hash(text), {partitions}) AS due", "text = md5(hex(id)) AS whole"
    ).toArrow()
    assert table["place"] == table["due"] and table["whole"].unique().to_pylist() == [True]
    assert table == table.sort_by([("place", "ascending"), ("id", "ascending")])
    assert table["id"].sort().to_pylist() == list(range(count))


@pytest.mark.parametrize("partitions", [3, 200, 100_000, 1 << 24])
def test_the_default_writer_takes_any_number_of_partitions(spark, mode, partitions):
    for key, value in mode.items():
        spark.conf.set(key, value)
    check_repartitioning(spark, partitions)


@pytest.mark.parametrize(("writer", "partitions"), [("sort", 2), ("sort", 100_000), ("hash", 7)])
def test_a_repartitioning_spills(spark, writer, partitions):
    spark.conf.set("spark.fulmen.memory.queryLimit", "1m")
    spark.conf.set(WRITER, writer)
    check_repartitioning(spark, partitions, 200_000)


def test_the_hash_writer_runs_out_of_memory_only_with_many_partitions(spark, mode):
    for key, value in (mode | {WRITER: "hash"}).items():
        spark.conf.set(key, value)
    numbers = ["OutOfMemoryException", "625.0 MB for 20000 partitions", "32.0 KB", "fewer partitions"]
    with raises(PySparkException, "UNABLE_TO_ACQUIRE_MEMORY", *numbers):
        check_repartitioning(spark, 20_000)
    with raises(PySparkException, "UNABLE_TO_ACQUIRE_MEMORY", *numbers):
        spark.range(ROWS).repartition(20_000).collect()
    check_repartitioning(spark, 200)

    spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
    for query, answer in [(GROUPED, (20_000, 180_000)), (JOINED, (ROWS - 1,))]:
        spark.conf.set(WRITER, "hash")
        spark.conf.set(PARTITIONS, 200)
        assert rows(spark.sql(query)) == [answer]
        spark.conf.set(PARTITIONS, 20_000)
        with raises(PySparkException, "UNABLE_TO_ACQUIRE_MEMORY", *numbers):
            spark.sql(query).collect()
        spark.conf.set(WRITER, "auto")
        assert rows(spark.sql(query)) == [answer]


def test_an_absurd_number_of_partitions_fails_only_its_query(spark):
    with raises(IllegalArgumentException, "INVALID_PARTITION_COUNT", "from 1 to 16777216, not 2000000000"):
        spark.range(5).repartition(2_000_000_000, "id").collect()
    spark.conf.set(PARTITIONS, 2_000_000_000)
    for frame in [spark.sql(GROUPED), spark.range(5).repartition("id")]:
        with raises(IllegalArgumentException, "INVALID_PARTITION_COUNT", PARTITIONS):
            frame.collect()
    assert spark.range(5).count() == 5


# Some columns of 20 rows, and the partition of each row in Spark.
DEALT = {
    "24413230010242103143": ["id"],
    "13034224012100233144": [
        *(f"CAST(-id AS {kind})" for kind in ["TINYINT", "SHORT", "INT"]),
        *["id / 4", "CAST(-id AS FLOAT) * 1F + 1F", "id % 2 = 0", "NULL"],
    ],
    "14203432011004321324": ["repeat('é', id)", "IF(id % 3 = 0, NULL, CAST(CAST(id AS STRING) AS BINARY))", "id"],
    "03440211322141203403": ["CAST(-id AS DECIMAL(9, 2))", "IF(id % 3 = 0, NULL, CAST(id - 6 AS DECIMAL(38, 20)))"],
    "42020341131042033214": [
        "DATE'2020-01-01' + INT(id)",
        "timestamp_seconds(id)",
        "make_interval(0, INT(id), 0, 2, 0, 0, 3)",
        "make_ym_interval(INT(id))",
    ],
    "43002324112320340411": [
        "sequence(0S, SMALLINT(id))",
        "array(CAST(id AS STRING), NULL)",
        "IF(id = 4, NULL, struct(id, 'a'))",
        "map(id, array(CAST(id AS DECIMAL(30, 0)), NULL))",
    ],
}


def test_repartition_by_a_number_deals_rows_as_spark_does(spark, mode):
    def dealt(frame):
        found = frame.selectExpr("key", "spark_partition_id()", "length(CAST(struct(*) AS STRING))").collect()
        return "".join(str(row[1]) for row in sorted(found))

    for key, value in mode.items():
        spark.conf.set(key, value)
    twenty = spark.range(0, 20, 1, 2)
    for expected, columns in DEALT.items():
        named = [f"{column} AS c{place}" for place, column in enumerate(columns)]
        assert dealt(twenty.selectExpr("id AS key", *named).repartition(5)) == expected, columns
    pruned = twenty.selectExpr("id * 2 AS unused", "id AS key").repartition(5).select("key")
    assert dealt(pruned) == "13042230414022130314"
    spark.conf.set("spark.sql.execution.sortBeforeRepartition", "false")
    assert dealt(pruned) == "40123401234012340123"


def loadtest(folder: Path, *args, check=True):
    files = ["--json", folder / "runs.json", "--chart", folder / "runs.svg"]
    done = run_fulmen("loadtest", "shuffle", "--rows", ROWS, *files, *args, check=check)
    return done, json.loads((folder / "runs.json").read_text())["runs"]


@pytest.mark.parametrize("where", ["alone", "executors", "remote"])
def test_a_load_test_reports_each_setting(where, cluster, tmp_path):
    place = {"alone": [], "executors": ["--executors", 2], "remote": ["--remote", cluster.url]}[where]
    done, runs = loadtest(tmp_path, "--partitions", "200,20000", "--writer", "auto,hash", "--memory", "64m", *place)
    assert [(run["writer"], run["partitions"], run["outcome"]) for run in runs] == [
        ("auto", 200, "ok"),
        ("auto", 20_000, "ok"),
        ("hash", 200, "ok"),
        ("hash", 20_000, "out_of_memory"),
    ]
    assert all(0 < run["peak_memory_bytes"] <= run["memory_limit_bytes"] == 64 << 20 for run in runs[:3])
    assert runs[2]["peak_memory_bytes"] >= 200 * (32 << 10)
    assert (runs[0]["shuffle_bytes"] > ROWS) == (where == "executors")
    assert "fewer partitions" in runs[3]["error"] and runs[3]["error"] in done.stdout
    labels = [element.text for element in ElementTree.parse(tmp_path / "runs.svg").iter()]
    assert "20,000 partitions, hash, 64.00 MiB" in labels and labels.count("out of memory") == 1


def test_a_load_test_shows_spill_and_fails_with_its_query(tmp_path):
    _, [run] = loadtest(tmp_path, "--partitions", 200, "--memory", "2m")
    assert run["outcome"] == "ok" and run["spilled_bytes"] > 0
    full = ["--conf", "spark.fulmen.spill.maxBytes=1k"]
    done, [run] = loadtest(tmp_path, "--partitions", 200, "--memory", "2m", *full, check=False)
    assert (done.returncode, run["outcome"]) == (1, "failed") and "spark.fulmen.spill.maxBytes" in done.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--partitions", "200,0"], "not in 1..=16777216"),
        (["--writer", "bubble"], "auto, sort, hash"),
        (["--memory", "much"], "such as 512m"),
        (["--json", "/no/such/folder/runs.json"], "cannot write /no/such/folder/runs.json"),
    ],
)
def test_a_load_test_refuses_bad_options(args, message):
    done = run_fulmen("loadtest", "shuffle", *args, check=False)
    assert done.returncode != 0 and message in done.stderr
