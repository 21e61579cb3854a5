"""SQL, views and settings, through PySpark."""

import datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from conftest import raises, rows
from pyspark.errors import (
    AnalysisException,
    ArithmeticException,
    IllegalArgumentException,
    SparkNoSuchElementException,
    UnsupportedOperationException,
)

REVENUE = """
    SELECT n_name, count(*), sum(l_extendedprice * (1 - l_discount)) AS revenue
    FROM lineitem JOIN supplier ON l_suppkey = s_suppkey JOIN nation ON s_nationkey = n_nationkey
    WHERE l_shipdate < DATE '1995-01-01' AND l_orderkey IN (SELECT o_orderkey FROM orders WHERE o_totalprice > 1000)
    GROUP BY n_name ORDER BY revenue DESC LIMIT 7
"""


def test_each_mode_gives_the_answer_of_another_engine(server, mode, tpch):
    spark, peer = server.session(mode), duckdb.connect()
    for table in tpch.iterdir():
        spark.read.parquet(str(table)).createOrReplaceTempView(table.name)
        peer.read_parquet(f"{table}/*.parquet").create_view(table.name)
    assert rows(spark.sql(REVENUE)) == peer.sql(REVENUE).fetchall()


def test_values_arrive_with_their_types(spark):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    values = {
        "true": ("boolean", True),
        "1Y": ("tinyint", 1),
        "2S": ("smallint", 2),
        "3": ("int", 3),
        "4L": ("bigint", 4),
        "1.5F": ("float", 1.5),
        "2.5D": ("double", 2.5),
        "12.30": ("decimal(4,2)", Decimal("12.30")),
        "'a text of over twelve bytes'": ("string", "a text of over twelve bytes"),
        "X'00FF'": ("binary", b"\x00\xff"),
        "DATE '2024-02-29'": ("date", datetime.date(2024, 2, 29)),
        "TIMESTAMP '1970-01-02 09:00:00'": ("timestamp", datetime.datetime.fromtimestamp(86400)),
        "TIMESTAMP_NTZ '2024-01-01 01:02:03'": ("timestamp_ntz", datetime.datetime(2024, 1, 1, 1, 2, 3)),
        "INTERVAL '1 02' DAY TO HOUR": ("interval day to hour", datetime.timedelta(days=1, hours=2)),
        "NULL": ("void", None),
        "array('a', NULL)": ("array<string>", ["a", None]),
        "map('k', array(1))": ("map<string,array<int>>", {"k": [1]}),
        "named_struct('a', 1, 'a', 'x')": ("struct<a:int,a:string>", (1, "x")),
    }
    frame = spark.sql("SELECT " + ", ".join(values))
    assert list(zip((dtype for _, dtype in frame.dtypes), frame.first(), strict=True)) == list(values.values())


def test_arrow_data_has_the_types_that_spark_sends(spark):
    frame = spark.sql("SELECT 'a' AS s, X'01' AS s, array('b') AS a, TIMESTAMP '2020-01-01' AS t, nullif(1, 2) AS n")
    spark.conf.set("spark.sql.session.timeZone", "Europe/Oslo")
    table, _ = frame._to_table()
    assert list(table.schema) == [
        pa.field("s", pa.string(), False),
        pa.field("s", pa.binary(), False),
        pa.field("a", pa.list_(pa.field("element", pa.string(), False)), False),
        pa.field("t", pa.timestamp("us", "Europe/Oslo"), False),
        pa.field("n", pa.int32(), True),
    ]


def test_an_empty_result_keeps_its_columns(spark):
    frame = spark.sql("SELECT id, 'x' AS name FROM range(5) WHERE id > 9")
    assert frame.collect() == []
    assert list(frame.toPandas().columns) == ["id", "name"]


def test_a_query_sees_changes_made_after_it_was_sent(spark):
    spark.sql("CREATE TEMP VIEW v AS SELECT 1 AS x")
    frame = spark.sql("SELECT x FROM v")
    spark.sql("CREATE OR REPLACE TEMP VIEW v AS SELECT 2 AS x")
    assert rows(frame) == [(2,)]


def test_a_query_that_is_planned_early_runs_as_it_is_then_asked_to(spark, tpch, capsys):
    spark.read.parquet(str(tpch / "nation")).createOrReplaceTempView("nation")
    pairs = "SELECT a.n_name FROM nation a JOIN nation b USING (n_regionkey) ORDER BY 1"
    assert len(spark.sql(pairs).collect()) == 125
    spark.sql(pairs).show(2)
    assert capsys.readouterr().out.count("ALGERIA") == 2
    failing = spark.sql("SELECT n_name FROM nation WHERE n_nationkey > 1 / 0")
    with pytest.raises(ArithmeticException, match="DIVIDE_BY_ZERO"):
        failing.collect()


def test_views_are_created_listed_described_and_dropped(spark):
    assert spark.sql("CREATE TEMPORARY VIEW Sales (n, label) AS SELECT 1, 'a'").collect() == []
    spark.range(3).createTempView("other")
    assert rows(spark.sql("SHOW TABLES")) == [("", "other", True), ("", "sales", True)]
    assert rows(spark.sql("SHOW VIEWS LIKE 's*|none'")) == [("", "sales", True)]
    assert [table.name for table in spark.catalog.listTables()] == ["other", "sales"]
    assert rows(spark.sql("DESCRIBE sales")) == [("n", "int", None), ("label", "string", None)]
    assert rows(spark.read.table("SALES")) == [(1, "a")]
    with raises(AnalysisException, "TEMP_TABLE_OR_VIEW_ALREADY_EXISTS"):
        spark.range(1).createTempView("sales")

    spark.sql("DROP VIEW sales")
    spark.sql("DROP VIEW IF EXISTS sales")
    with raises(AnalysisException, "TABLE_OR_VIEW_NOT_FOUND"):
        spark.sql("DROP VIEW sales")
    assert spark.catalog.tableExists("other")
    assert [spark.catalog.dropTempView("other"), spark.catalog.dropTempView("other")] == [True, False]


def test_a_sql_view_follows_its_input_and_a_dataframe_view_does_not(spark):
    spark.sql("CREATE TEMP VIEW base AS SELECT 1 AS x")
    spark.sql("CREATE TEMP VIEW by_sql AS SELECT * FROM base")
    spark.table("base").createTempView("by_frame")
    spark.sql("CREATE OR REPLACE TEMP VIEW base AS SELECT 0 AS added, 2 AS x")
    assert rows(spark.table("by_sql")) == [(2,)]
    assert rows(spark.table("by_frame")) == [(1,)]
    with raises(AnalysisException, "RECURSIVE_VIEW"):
        spark.sql("CREATE OR REPLACE TEMP VIEW base AS SELECT * FROM by_sql")
    spark.table("base").select("x").createOrReplaceTempView("base")
    assert rows(spark.table("base")) == [(2,)]


def test_a_view_keeps_the_settings_of_its_creation(spark):
    spark.sql("SET spark.sql.ansi.enabled = false")
    spark.sql("CREATE TEMP VIEW lenient AS SELECT 1 / id AS x FROM range(1)")
    spark.sql("RESET spark.sql.ansi.enabled")
    assert rows(spark.table("lenient")) == [(None,)]


def test_a_command_runs_once(spark):
    created = spark.sql("CREATE TEMP VIEW once AS SELECT 1")
    assert created.collect() == created.collect() == []


def test_settings_are_shared_by_sql_and_conf(spark):
    assert rows(spark.sql("SET my.key = some value")) == [("my.key", "some value")]
    assert spark.conf.get("my.key") == spark.conf.getAll["my.key"] == "some value"
    spark.conf.set("spark.sql.shuffle.partitions", 7)
    assert rows(spark.sql("SET spark.sql.shuffle.partitions")) == [("spark.sql.shuffle.partitions", "7")]
    spark.conf.unset("my.key")
    assert rows(spark.sql("SET my.key")) == [("my.key", "<undefined>")]
    assert spark.conf.get("my.key", "fallback") == "fallback"
    spark.sql("RESET")
    assert spark.conf.get("spark.sql.shuffle.partitions") == "200"
    assert spark.conf.isModifiable("spark.sql.ansi.enabled")
    assert not spark.conf.isModifiable("spark.driver.memory")


@pytest.mark.parametrize(
    ("key", "value", "exception", "condition"),
    [
        ("spark.sql.ansi.enabled", "maybe", IllegalArgumentException, "INVALID_CONF_VALUE.TYPE_MISMATCH"),
        ("spark.sql.session.timeZone", "Mars/Olympus", IllegalArgumentException, "INVALID_CONF_VALUE.TIME_ZONE"),
        ("spark.sql.charAsVarchar", "true", UnsupportedOperationException, "UNSUPPORTED_FEATURE"),
        ("spark.driver.memory", "1g", AnalysisException, "CANNOT_MODIFY_CONFIG"),
    ],
)
def test_a_bad_setting_is_refused(spark, key, value, exception, condition):
    with raises(exception, condition, key):
        spark.conf.set(key, value)


def test_an_unknown_setting_has_no_value(spark):
    with raises(SparkNoSuchElementException, "SQL_CONF_NOT_FOUND", "no.such.key"):
        spark.conf.get("no.such.key")


def test_explain_names_the_runtime_of_each_mode(server, mode, tpch):
    spark = server.session(mode)
    query = f"SELECT n_regionkey, count(*) FROM parquet.`{tpch}/nation` GROUP BY 1"
    plan = spark.sql(f"EXPLAIN {query}").first().plan
    assert plan.startswith("== Physical Plan ==") and "Aggregate" in plan and "nation" in plan
    assert ("[native" in plan) == ("native" in mode.values())
    assert spark.sql(query)._explain_string() == plan
    assert "== Analyzed Logical Plan ==" in spark.sql(query)._explain_string(extended=True)
    profile = spark.sql(f"EXPLAIN ANALYZE {query}").first().plan
    assert "rows=25" in profile and "Rows: 5," in profile


def test_the_server_describes_itself(spark):
    assert spark.version.startswith("4.3")
    assert (spark.catalog.currentCatalog(), spark.catalog.currentDatabase()) == ("spark_catalog", "default")
