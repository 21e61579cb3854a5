"""Writing files, and reading them back."""

import json
import os
import random
import signal
import threading
from contextlib import suppress

import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from conftest import Server, raises, rows
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import functions as F

EVERY_TYPE = """
    SELECT id, id % 2 = 0 AS bool, tinyint(id % 100) AS byte, smallint(-id) AS short, int(id * id) AS int,
        xxhash64(id) AS long, float(id / 3) AS float, id / 7 AS double, CAST(id / 8 AS DECIMAL(9, 2)) AS small,
        CAST(xxhash64(id) AS DECIMAL(38, 18)) AS large, nullif(string(id % 5), '3') AS few,
        repeat(string(id), 9) AS many, binary(string(id)) AS binary,
        date_add(DATE '0001-01-01', int(id) * 250) AS date,
        timestamp_micros(id * 31234567890123 - 60000000000000000) AS instant,
        TIMESTAMP_NTZ '1500-01-01 01:02:03.4' AS local,
        make_ym_interval(int(id)) AS months, make_dt_interval(int(id)) AS days,
        if(id % 3 = 0, NULL, array(named_struct('at', timestamp_seconds(id), 'n', nullif(id, 4)), NULL)) AS list,
        if(id % 4 = 0, NULL, map(timestamp_seconds(id), if(id % 5 = 0, array(), array(timestamp_seconds(-id))))) AS map
    FROM range(3000)"""


def texts(frame):
    return rows(frame.sort("id").select([F.col(name).cast("string") for name in frame.columns if name != "binary"]))


def ids(spark, path):
    return sorted(row.id for row in spark.read.parquet(str(path)).select("id").collect())


def tree(path):
    return sorted(str(entry.relative_to(path)).split("part-")[0] for entry in path.rglob("*") if entry.is_file())


def numbers(spark, start, stop):
    return spark.range(start, stop).selectExpr("id", "id % 3 AS p")


@pytest.mark.parametrize(
    ("kind", "codec", "conf"),
    [
        *[("parquet", codec, {}) for codec in ["none", "snappy", "gzip", "lz4", "zstd"]],
        ("parquet", "snappy", {"outputTimestampType": "TIMESTAMP_MICROS", "writeLegacyFormat": "true"}),
        ("parquet", "snappy", {"datetimeRebaseModeInWrite": "LEGACY", "int96RebaseModeInWrite": "LEGACY"}),
        *[("orc", codec, {}) for codec in ["none", "snappy", "zlib", "lz4", "zstd"]],
    ],
)
def test_every_type_comes_back(spark, tmp_path, kind, codec, conf):
    for key, value in conf.items():
        spark.conf.set(f"spark.sql.parquet.{key}", value)
    frame = spark.sql(EVERY_TYPE)
    frame.coalesce(1).write.save(str(tmp_path / "t"), kind, compression=codec)
    read = spark.read.load(str(tmp_path / "t"), kind)
    assert read.dtypes == frame.dtypes
    assert texts(read) == texts(frame)
    (file,) = (tmp_path / "t").glob("part-*")
    plain = ["id", "bool", "byte", "short", "int", "long", "float", "double", "small", "large", "few", "many", "binary"]
    other_reader = pq.read_table if kind == "parquet" else pyarrow.orc.read_table
    assert other_reader(file, columns=plain).to_pylist() == frame.select(plain).toArrow().to_pylist()


def test_parquet_carries_sparks_schema(spark, tmp_path):
    frame = spark.sql("""SELECT parse_json('{"a": [1]}') AS v, NULL AS nothing, current_timestamp() AS at""")
    frame.withMetadata("at", {"comment": "when"}).write.parquet(str(tmp_path / "t"))
    file = pq.ParquetFile(*(tmp_path / "t").glob("part-00000-*-c000.snappy.parquet"))
    stored = json.loads(file.metadata.metadata[b"org.apache.spark.sql.parquet.row.metadata"])
    assert [field["type"] for field in stored["fields"]] == ["variant", "void", "timestamp"]
    assert file.schema.column(3).physical_type == "INT96"
    read = spark.read.parquet(str(tmp_path / "t"))
    assert read.schema["at"].metadata == {"comment": "when"}
    assert rows(read.selectExpr("to_json(v)", "nothing")) == [('{"a":[1]}', None)]


def test_save_modes(server, tmp_path, mode):
    spark, path = server.session(mode), tmp_path / "t"

    def save(start, stop, mode, **options):
        numbers(spark, start, stop).write.options(**options).parquet(str(path), mode, "p")
        return ids(spark, path)

    assert save(0, 6, "error") == list(range(6))
    with raises(AnalysisException, "PATH_ALREADY_EXISTS"):
        save(0, 1, "error")
    assert save(0, 1, "ignore") == list(range(6))
    assert save(6, 7, "append") == list(range(7))
    assert save(9, 10, "overwrite", partitionOverwriteMode="dynamic") == [1, 2, 4, 5, 9]
    assert save(10, 11, "overwrite") == [10]
    assert sorted(os.listdir(path)) == ["_SUCCESS", "p=1"]


def test_each_partition_makes_its_own_files(server, tmp_path, mode):
    spark = server.session(mode)

    def sizes(frame, **options):
        frame.write.options(**options).parquet(str(tmp_path / "t"), "overwrite")
        return [pq.read_metadata(file).num_rows for file in sorted((tmp_path / "t").glob("part-*"))]

    assert sizes(spark.range(1_200_000).coalesce(1)) == [1_200_000]
    assert pq.read_table(tmp_path / "t")["id"].to_pylist() == list(range(1_200_000))
    assert sizes(spark.range(0, 9, 1, 3)) == [3, 3, 3]
    assert len(sizes(spark.range(100).repartition(5))) == 5
    assert sizes(spark.range(10).coalesce(1), maxRecordsPerFile=4) == [4, 4, 2]
    assert sizes(spark.range(0)) == [0]
    assert spark.read.parquet(str(tmp_path / "t")).columns == ["id"]


def test_partition_values_come_back_and_stay_in_the_folder(spark, tmp_path):
    values = ["a/b", "../../x", "..", "k=v", "100%", "%2F", " two words ", "été", "a\\b\n*", None, ""]
    spark.createDataFrame(list(enumerate(values)), "id int, p string").write.parquet(str(tmp_path / "t"), None, "p")
    assert os.listdir(tmp_path) == ["t"]
    assert len(os.listdir(tmp_path / "t")) == len(values)
    assert [row.p for row in spark.read.parquet(str(tmp_path / "t")).sort("id").collect()] == [*values[:-1], None]


def test_what_cannot_be_written_changes_nothing(spark, tmp_path):
    for query, by, condition in [
        ("SELECT 1 AS a, 2 AS A", None, "COLUMN_ALREADY_EXISTS"),
        ("SELECT 1 AS a", "a", "ALL_PARTITION_COLUMNS_NOT_ALLOWED"),
        ("SELECT 1 AS a, array(1) AS b", "b", "INVALID_PARTITION_COLUMN_DATA_TYPE"),
        ("SELECT struct() AS a", None, "EMPTY_SCHEMA_NOT_SUPPORTED_FOR_DATASOURCE"),
        ("SELECT make_interval(1) AS a", None, "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE"),
        ("SELECT 1 / (id - 50000) AS a FROM range(100000)", None, "DIVIDE_BY_ZERO"),
    ]:
        with raises(PySparkException, condition):
            spark.sql(query).write.parquet(str(tmp_path / "t"), None, by)
        assert os.listdir(tmp_path) == []


def test_a_query_may_overwrite_what_it_reads_and_a_failed_one_keeps_it(spark, tmp_path):
    path = str(tmp_path / "t")
    spark.range(3).write.parquet(path)
    spark.read.parquet(path).selectExpr("id + 1 AS id").write.parquet(path, "overwrite")
    before = sorted(os.listdir(path))
    with raises(PySparkException, "DIVIDE_BY_ZERO"):
        spark.read.parquet(path).selectExpr("id DIV (id - 3) AS id").write.parquet(path, "overwrite")
    assert (ids(spark, path), sorted(os.listdir(path))) == ([1, 2, 3], before)


def test_facts_about_files(server, tmp_path, mode):
    spark, path = server.session(mode), tmp_path / "a b"
    numbers(spark, 0, 6).coalesce(1).write.parquet(str(path), partitionBy="p")
    (file,) = (path / "p=1").iterdir()
    table = spark.read.parquet(str(path))
    (row,) = table.where("id = 4").select("id").select("_metadata", F.input_file_name().alias("url")).collect()
    assert row.url == f"file://{file}".replace(" ", "%20")
    facts = (f"file:{file}".replace(" ", "%20"), file.name, file.stat().st_size, 0, file.stat().st_size)
    assert (row[0][:5], row[0].row_index) == (facts, 1)
    assert rows(table.where("_metadata.row_index = 1").sort("id")) == [(3, 0), (4, 1), (5, 2)]
    named = table.select("_metadata.row_index", F.length("_metadata.file_name"), F.input_file_name(), "_metadata")
    assert named.columns == ["row_index", "length(_metadata.file_name)", "input_file_name()", "_metadata"]
    assert table.select("_metadata.*").columns == list(row[0].asDict())
    assert rows(table.select(table.metadataColumn("_metadata").row_index).distinct().groupBy().count()) == [(2,)]
    assert table.union(table).groupBy(F.input_file_name()).count().count() == 3
    assert rows(spark.range(1).select(F.input_file_name(), F.input_file_block_start())) == [("", -1)]
    with raises(AnalysisException, "MULTI_SOURCES_UNSUPPORTED_FOR_EXPRESSION"):
        table.join(table, "id").select(F.input_file_name()).collect()


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_corrupt_and_missing_files_can_be_skipped(server, tmp_path, mode, kind):
    spark = server.session(mode)
    spark.range(0, 9, 1, 3).write.save(str(tmp_path / "t"), kind)
    cut, gone, _ = sorted((tmp_path / "t").glob("part-*"))
    cut.write_bytes(cut.read_bytes()[:-20])
    spark.read.schema("id long").load(str(tmp_path / "t"), kind).createOrReplaceTempView("t")
    gone.unlink()
    for setting in ["ignoreCorruptFiles", "ignoreMissingFiles"]:
        with pytest.raises(PySparkException, match="FAILED_READ_FILE"):
            spark.table("t").collect()
        spark.conf.set(f"spark.sql.files.{setting}", "true")
    assert rows(spark.table("t")) == [(6,), (7,), (8,)]


def test_damage_to_an_orc_file_never_ends_the_server(spark, tmp_path):
    spark.sql(EVERY_TYPE).select("few", "list", "map").limit(50).write.orc(str(tmp_path / "t"), compression="none")
    (file,) = (tmp_path / "t").glob("part-*")
    intact, seeded, failures = file.read_bytes(), random.Random(4), 0
    for _ in range(150):
        damaged = bytearray(intact)
        damaged[seeded.randrange(len(intact))] = seeded.choice([0x3F, 0x7E, 0xBE, 0xFF])
        file.write_bytes(damaged)
        try:
            spark.read.orc(str(file)).write.format("noop").mode("append").save()
        except PySparkException as error:
            assert error.getCondition(), str(error)
            failures += 1
    assert failures > 0


def overwrite_in_background(spark, path):
    def overwrite():
        with suppress(PySparkException):
            spark.range(1000, 2000).selectExpr("id", "id % 200 AS p").write.parquet(str(path), "overwrite", "p")

    thread = threading.Thread(target=overwrite)
    thread.start()
    return thread


def progress(path, old_files):
    """Rises from 0 to 3 as files are staged and published and old ones are removed."""
    new = sum(len(names) for folder, _, names in os.walk(path) if "_temporary" in folder)
    published = sum(len(names) for folder, _, names in os.walk(path) if "p=" in folder)
    removed = sum(not file.exists() for file in old_files)
    published -= len(old_files) - removed
    return (new + 2 * published + removed) / 200


def test_a_killed_driver_leaves_the_old_rows_or_the_new(start, spark, tmp_path):
    path, seeded = tmp_path / "t", random.Random(6)
    for _ in range(20):
        spark.range(1000).selectExpr("id", "id % 200 AS p").write.parquet(str(path), "overwrite", "p")
        old_files, victim, point = list(path.glob("p=*/*")), start(Server), seeded.uniform(0, 3)
        writer = overwrite_in_background(victim.session(), path)
        # The driver runs in short slices, so that it is caught close to the point.
        while writer.is_alive() and progress(path, old_files) < point:
            victim.process.send_signal(signal.SIGCONT)
            writer.join(0.0005)
            victim.process.send_signal(signal.SIGSTOP)
        victim.process.kill()
        writer.join()
        assert ids(spark, path) in (list(range(1000)), list(range(1000, 2000)))
    numbers(spark, 0, 1).write.parquet(str(path), "overwrite", "p")
    assert tree(path) == ["_SUCCESS", "p=0/"]


@pytest.mark.parametrize("seed", range(20))
def test_an_overwrite_that_loses_an_executor_writes_each_row_once(start, tmp_path, seed):
    cluster, path, seeded = start(Server, "--executors", 2), tmp_path / "t", random.Random(seed)
    spark = cluster.session({"spark.fulmen.execution": "staged", "spark.sql.files.maxPartitionBytes": "1m"})
    numbers(spark, 0, 10).write.parquet(str(path), partitionBy="p")
    victim, point, written = seeded.choice(cluster.executor_pids), seeded.randrange(1, 100), threading.Event()

    def kill_an_executor():
        while not written.wait(0.001) and sum(len(files) for _, _, files in os.walk(path)) < 4 + point:
            pass
        os.kill(victim, signal.SIGKILL)

    killer = threading.Thread(target=kill_an_executor)
    killer.start()
    try:
        numbers(spark, 10, 1_000_000).write.option("maxRecordsPerFile", 8000).parquet(str(path), "overwrite", "p")
    finally:
        written.set()
        killer.join()
    assert rows(spark.read.parquet(str(path)).selectExpr("count(*)", "sum(id)")) == [
        (999_990, sum(range(10, 1_000_000)))
    ]
    assert sorted(os.listdir(path)) == ["_SUCCESS", "p=0", "p=1", "p=2"]


def test_a_write_and_a_read_without_a_format_take_the_default_one(spark, tmp_path):
    spark.conf.set("spark.sql.sources.default", "json")
    spark.range(3).write.save(str(tmp_path / "rows"))
    assert list((tmp_path / "rows").glob("*.json"))
    assert sorted(row.id for row in spark.read.load(str(tmp_path / "rows")).collect()) == [0, 1, 2]


def test_directories_are_named_as_partition_by_spells_the_column(spark, tmp_path):
    spark.sql("SELECT 1 AS id, 2 AS day").write.partitionBy("Day").parquet(str(tmp_path / "out"))
    assert (tmp_path / "out" / "Day=2").is_dir()
    assert spark.read.parquet(str(tmp_path / "out")).columns == ["id", "Day"]
