"""The lasting catalog, `spark.catalog` and the writers of tables."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Server, raises, rows
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import functions as F
from pyspark.sql.types import IntegerType, StructType
from pyspark.storagelevel import StorageLevel


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "warehouse"


@pytest.fixture
def driver(start, warehouse):
    """`driver()` starts one more driver on the test's warehouse."""
    return lambda: start(Server, "--conf", f"spark.sql.warehouse.dir={warehouse}")


@pytest.fixture
def spark(driver):
    return driver().session()


def run(spark, *statements):
    for statement in statements:
        spark.sql(statement)


def table(spark, name):
    return sorted(rows(spark.table(name)), key=repr)


def test_nothing_is_created_until_something_is_stored(spark, warehouse):
    run(spark, "CREATE TEMP VIEW v AS SELECT 1", "SHOW TABLES", "DROP TABLE IF EXISTS t", "USE default")
    for statement in [
        "CREATE TABLE `../t` (a INT)",
        "CREATE DATABASE `../d`",
        "CREATE TABLE `_fulmen-catalog` (a INT)",
    ]:
        with raises(AnalysisException, "INVALID_SCHEMA_OR_RELATION_NAME"):
            spark.sql(statement)
    assert list(warehouse.parent.iterdir()) == []


def test_everything_survives_a_restart(driver, tmp_path):
    first = driver()
    spark = first.session({"spark.sql.ansi.enabled": "false"})
    run(
        spark,
        "CREATE DATABASE d COMMENT 'kept'",
        "USE d",
        "CREATE TABLE t (a CHAR(2) COMMENT 'c', n INT DEFAULT 7, p INT) PARTITIONED BY (p) TBLPROPERTIES (k = 'v')",
        f"ALTER TABLE t ADD PARTITION (p = 2) LOCATION '{tmp_path / 'elsewhere'}'",
        "INSERT INTO t (a, p) VALUES ('x', 1), ('y', 2)",
        "CREATE VIEW v AS SELECT CAST(a AS INT) AS number, n FROM t",
        *[f"ALTER TABLE t SET TBLPROPERTIES (round = {number})" for number in range(40)],
    )
    definition = rows(spark.sql("SHOW CREATE TABLE t"))
    first.process.kill()
    spark = driver().session()
    assert rows(spark.sql("SHOW CREATE TABLE d.t")) == definition
    assert table(spark, "d.t") == [("x ", 7, 1), ("y ", 7, 2)]
    assert table(spark, "d.v") == [(None, 7), (None, 7)]
    assert spark.catalog.getDatabase("d").description == "kept"
    assert len(list((tmp_path / "elsewhere").glob("*.parquet"))) == 1


def test_two_drivers_lose_no_update(driver):
    sessions = [driver().session(), driver().session()]
    run(sessions[0], "CREATE TABLE shared (who INT, p INT) PARTITIONED BY (p)")

    def work(who):
        spark, won = sessions[who], []
        for number in range(15):
            run(
                spark,
                f"INSERT INTO shared VALUES ({who}, {who * 100 + number})",
                f"ALTER TABLE shared SET TBLPROPERTIES (k{who}_{number} = 1)",
            )
            try:
                spark.sql(f"CREATE TABLE race{number} AS SELECT {who} AS who")
                won.append((number, who))
            except AnalysisException as error:
                assert error.getCondition() == "TABLE_OR_VIEW_ALREADY_EXISTS"
        return won

    with ThreadPoolExecutor(2) as pool:
        winners = sorted(winner for won in pool.map(work, [0, 1]) for winner in won)
    assert [number for number, _ in winners] == list(range(15))
    for spark in sessions:
        assert spark.table("shared").count() == len(spark.catalog.getTableProperties("shared")) == 30
        assert [table(spark, f"race{number}") for number, _ in winners] == [[(who,)] for _, who in winners]


def test_a_catalog_of_another_version_is_refused_and_left_alone(driver, warehouse):
    run(driver().session(), "CREATE DATABASE d")
    [entry] = (warehouse / "_fulmen-catalog" / "log").iterdir()
    assert json.loads(entry.read_text())["format_version"] == 1
    entry.write_text(json.dumps({"format_version": 2}))
    spark = driver().session()
    with raises(PySparkException, "UNSUPPORTED_FEATURE", "format version 2"):
        spark.sql("CREATE DATABASE e")
    assert list(entry.parent.iterdir()) == [entry]
    assert rows(spark.sql("SELECT 1")) == [(1,)]


def test_dropping_deletes_only_managed_files(spark, tmp_path):
    folder = tmp_path / "db"
    run(
        spark,
        f"CREATE DATABASE d LOCATION '{folder}'",
        "CREATE TABLE d.managed AS SELECT 1 AS a",
        f"CREATE TABLE d.external LOCATION '{folder / 'mine'}' AS SELECT 1 AS a",
        "ALTER TABLE d.managed RENAME TO d.moved",
    )
    assert sorted(path.name for path in folder.iterdir()) == ["mine", "moved"]
    with raises(PySparkException, "LOCATION_ALREADY_EXISTS"):
        spark.sql("CREATE TABLE d.mine (a INT)")
    run(spark, "DROP DATABASE d CASCADE")
    assert [path.name for path in folder.iterdir()] == ["mine"]
    assert rows(spark.read.parquet(str(folder / "mine"))) == [(1,)]


def test_the_warehouse_cannot_be_overwritten(spark, warehouse):
    run(spark, "CREATE TABLE t AS SELECT 1 AS a")
    with raises(AnalysisException, "OPERATION_NOT_ALLOWED", "warehouse"):
        spark.range(1).write.mode("overwrite").parquet(str(warehouse))
    assert table(spark, "t") == [(1,)]


def test_an_external_table_finds_its_partitions_on_repair(spark, tmp_path):
    folder = tmp_path / "data"
    spark.range(3).withColumn("p", F.col("id").cast("int")).write.partitionBy("p").parquet(str(folder))
    created = spark.catalog.createTable("t", path=str(folder))
    assert rows(created) == []
    spark.catalog.recoverPartitions("t")
    assert created.count() == 3
    assert table(spark, "t") == [(0, 0), (1, 1), (2, 2)]
    shutil.rmtree(folder / "p=0")
    (folder / "p=1").rename(folder / "p=07")
    run(spark, "MSCK REPAIR TABLE t SYNC PARTITIONS", "ALTER TABLE t DROP PARTITION (p = 2)")
    assert [partition.partition for partition in spark.catalog.listPartitions("t")] == ["p=7"]
    assert table(spark, "t") == [(1, 7)]
    assert (folder / "p=2").is_dir()


def test_save_as_table_in_every_mode(spark):
    frame = spark.createDataFrame([("a", 1), ("b", 2)], "p string, n int")
    frame.write.partitionBy("p").saveAsTable("t")
    with raises(AnalysisException, "TABLE_OR_VIEW_ALREADY_EXISTS"):
        frame.write.saveAsTable("t")
    frame.write.mode("ignore").saveAsTable("t")
    frame.limit(1).write.mode("append").partitionBy("p").saveAsTable("t")
    with raises(AnalysisException, "OPERATION_NOT_ALLOWED", "format"):
        frame.write.format("json").mode("append").partitionBy("p").saveAsTable("t")
    spark.createDataFrame([(3, "c")], "x int, y string").write.insertInto("t")
    assert table(spark, "t") == [(1, "a"), (1, "a"), (2, "b"), (3, "c")]
    with raises(AnalysisException, "UNSUPPORTED_OVERWRITE.TABLE"):
        spark.table("t").write.mode("overwrite").saveAsTable("t")
    with raises(PySparkException, "DIVIDE_BY_ZERO"):
        frame.select(F.col("n") / 0).toDF("q").write.mode("overwrite").saveAsTable("t")
    assert len(table(spark, "t")) == 4
    frame.write.mode("overwrite").format("csv").bucketBy(2, "n").sortBy("p").saveAsTable("t")
    assert table(spark, "t") == [("a", 1), ("b", 2)]
    assert [(column.isPartition, column.isBucket) for column in spark.catalog.listColumns("t")] == [
        (False, False),
        (False, True),
    ]


def test_a_table_that_moves_into_its_own_folder_keeps_its_new_rows(spark):
    spark.range(2).write.saveAsTable("t")
    folder = spark.sql("DESCRIBE EXTENDED t").where("col_name = 'Location'").first().data_type
    spark.range(5, 7).write.mode("overwrite").option("path", f"{folder}/inner").saveAsTable("t")
    assert table(spark, "t") == [(5,), (6,)]


def test_write_to(spark):
    frame = spark.createDataFrame([("a", 1), ("b", 2)], "p string, n int")
    frame.writeTo("t").using("parquet").partitionedBy("p").tableProperty("k", "v").create()
    frame.where("p = 'a'").withColumn("n", F.lit(5)).writeTo("t").overwritePartitions()
    frame.where("p = 'b'").writeTo("t").append()
    assert table(spark, "t") == [(2, "b"), (2, "b"), (5, "a")]
    assert spark.catalog.getTableProperties("t") == {"k": "v"}
    with raises(AnalysisException, "UNSUPPORTED_FEATURE.TABLE_OPERATION"):
        frame.writeTo("t").using("parquet").createOrReplace()


def test_views_of_dataframes_and_caches_follow_writes(spark, tmp_path):
    run(spark, "CREATE TABLE t AS SELECT 1 AS a")
    spark.table("t").where("a > 0").createTempView("over_table")
    spark.catalog.cacheTable("t", StorageLevel.DISK_ONLY)
    assert table(spark, "over_table") == [(1,)]
    run(spark, "INSERT OVERWRITE t VALUES (2)")
    assert table(spark, "over_table") == table(spark, "t") == [(2,)]
    assert spark.catalog.isCached("t")

    folder = str(tmp_path / "files")
    run(spark, f"INSERT OVERWRITE DIRECTORY '{folder}' USING json SELECT 1L AS id")
    run(spark, f"CREATE TEMP VIEW over_files USING json OPTIONS (path '{folder}')", "INSERT INTO over_files VALUES (2)")
    spark.range(3, 4).write.mode("append").json(folder)
    spark.catalog.refreshTable("over_files")
    assert table(spark, "over_files") == [(1,), (2,), (3,)]


def test_listings(spark):
    catalog = spark.catalog
    catalog.createDatabase("d")
    catalog.setCurrentDatabase("d")
    catalog.createTable("t", schema=StructType().add("a", "integer"), source="orc", description="first")
    run(spark, "CREATE VIEW v AS SELECT * FROM t", "CREATE TEMP VIEW w AS SELECT 1")
    assert [(it.name, it.namespace, it.description, it.tableType) for it in catalog.listTables()] == [
        ("t", ["d"], "first", "MANAGED"),
        ("v", ["d"], None, "VIEW"),
        ("w", [], None, "TEMPORARY"),
    ]
    assert [it.name for it in catalog.listViews()] == ["v", "w"]
    assert [it.name for it in catalog.listDatabases()] == ["d", "default"]
    assert [catalog.tableExists(name) for name in ["spark_catalog.d.t", "default.t", "a.b.c"]] == [True, False, False]
    assert [catalog.functionExists(name) for name in ["COUNT", "explode", "transform", "no"]] == [True] * 3 + [False]
    details = json.loads(spark.sql("DESCRIBE EXTENDED t AS JSON").first()[0])
    assert (details["provider"], details["columns"][0]["type"]) == ("orc", {"name": "int"})


def test_show_create_table_makes_the_same_table(spark):
    run(
        spark,
        "CREATE TABLE t (`a b` STRUCT<`1`: VARCHAR(2)> COMMENT 'it\\'s', n INT DEFAULT 1 + 1, p DATE) USING json "
        "OPTIONS (lineSep '|') PARTITIONED BY (p) CLUSTERED BY (n) INTO 4 BUCKETS COMMENT '\\\\' TBLPROPERTIES (k 'v')",
    )
    statement = spark.catalog.getCreateTableString("t")
    run(spark, "DROP TABLE t", statement)
    assert spark.catalog.getCreateTableString("t") == statement


def test_a_persistent_view_cannot_call_a_python_function(spark):
    spark.udf.register("twice", lambda value: value * 2, IntegerType())
    with raises(AnalysisException, "INVALID_TEMP_OBJ_REFERENCE"):
        spark.sql("CREATE VIEW v AS SELECT twice(1) AS a")


def test_executors_write_and_read_tables(start):
    spark = start(Server, "--executors", 2).session({"spark.fulmen.execution": "staged"})
    run(
        spark,
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 2 AS p FROM range(2)",
        "ALTER TABLE t ADD COLUMN c CHAR(2) DEFAULT 'd'",
        "INSERT INTO t SELECT id + 2, 'n', p FROM t",
    )
    assert table(spark, "t") == [(0, "d ", 0), (1, "d ", 1), (2, "n ", 0), (3, "n ", 1)]


def test_hive_text_tables(spark, warehouse):
    run(
        spark,
        "CREATE TABLE t (a INT, b STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' STORED AS TEXTFILE",
        "INSERT INTO t VALUES (NULL, ' \"x')",
    )
    assert [path.read_text() for path in (warehouse / "t").glob("part-*")] == ['\\N| "x\n']
    assert table(spark, "t") == [(None, ' "x')]


def test_delta_tables(spark):
    run(spark, "CREATE TABLE t (p INT, a STRING) USING delta PARTITIONED BY (p)", "INSERT INTO t VALUES (1, 'x')")
    spark.createDataFrame([("y", 2)], "a string, p int").write.format("delta").mode("append").saveAsTable("t")
    run(spark, "INSERT OVERWRITE t PARTITION (p = 1) VALUES ('z')")
    assert table(spark, "t") == [(1, "z"), (2, "y")]
    assert rows(spark.sql("SELECT * FROM t VERSION AS OF 1")) == [(1, "x")]


def test_show_table_extended_has_the_tree_of_the_schema(spark):
    frame = spark.sql("SELECT 1Y AS a, array(map('k', named_struct('x', 1.5))) AS b")
    frame.createTempView("shown")
    (row,) = spark.sql("SHOW TABLE EXTENDED LIKE 'shown'").collect()
    assert row.information.endswith(f"Schema: {frame.schema.treeString()}\n")
