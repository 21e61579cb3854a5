"""Bad input gives Spark's exception, and harms nothing else."""

import shutil

import pytest
from conftest import raises, rows
from pyspark.errors import (
    AnalysisException,
    ArithmeticException,
    NumberFormatException,
    ParseException,
    UnsupportedOperationException,
)
from pyspark.errors.exceptions.connect import SparkException
from pyspark.sql.connect import functions as F


def test_a_syntax_error_shows_its_place(spark):
    with raises(ParseException, "PARSE_SYNTAX_ERROR", "line 2, column 12", "FROM `é` t )\n           ^") as caught:
        spark.sql("SELECT 1\nFROM `é` t )")
    assert caught.value.getSqlState() == "42601"


def test_unknown_names_come_with_suggestions(spark):
    spark.sql("CREATE TEMP VIEW orders AS SELECT 1 AS price, 2 AS quantity")
    with raises(AnalysisException, "UNRESOLVED_COLUMN.WITH_SUGGESTION", "`prise`", "`price`") as caught:
        spark.sql("SELECT prise FROM orders")
    assert caught.value.getSqlState() == "42703"
    with raises(AnalysisException, "UNRESOLVED_COLUMN.WITH_SUGGESTION", "`quantity`"):
        spark.table("orders").select("quantiti").collect()
    with raises(AnalysisException, "TABLE_OR_VIEW_NOT_FOUND", "`ordres`", "`orders`"):
        spark.sql("SELECT * FROM ordres")
    with raises(AnalysisException, "UNRESOLVED_ROUTINE", "uper"):
        spark.sql("SELECT uper('a')")


@pytest.mark.parametrize(
    ("expression", "exception", "condition", "sqlstate"),
    [
        ("1 / (id - 99999)", ArithmeticException, "DIVIDE_BY_ZERO", "22012"),
        ("9223372036854775807 + id", ArithmeticException, "ARITHMETIC_OVERFLOW", "22003"),
        ("CAST(concat('100%', id) AS INT)", NumberFormatException, "CAST_INVALID_INPUT", "22018"),
    ],
)
def test_a_failing_query_leaves_every_session_running(server, mode, expression, exception, condition, sqlstate):
    failing, other = server.session(mode), server.session()
    other.range(2).createTempView("kept")
    with raises(exception, condition) as caught:
        failing.sql(f"SELECT {expression} FROM range(100000)").collect()
    assert caught.value.getSqlState() == sqlstate
    assert rows(failing.sql("SELECT 1")) == [(1,)]
    assert other.table("kept").count() == 2


def test_a_long_message_arrives_whole(spark):
    name = "é" * 20000
    with raises(AnalysisException, "TABLE_OR_VIEW_NOT_FOUND", name):
        spark.sql(f"SELECT * FROM `{name}`")


def test_a_missing_path_is_named(spark, tmp_path):
    with raises(AnalysisException, "PATH_NOT_FOUND", f"{tmp_path}/absent"):
        spark.sql(f"SELECT * FROM parquet.`{tmp_path}/absent`")


def test_a_file_that_is_not_parquet_is_named(spark, tmp_path):
    file = tmp_path / "text.parquet"
    file.write_text("not Parquet at all")
    with pytest.raises(SparkException, match=str(file)):
        spark.read.parquet(str(file)).collect()


def test_a_file_that_breaks_or_vanishes_is_named(server, mode, tpch, tmp_path):
    spark = server.session(mode)
    file = tmp_path / "orders.parquet"
    shutil.copy(next((tpch / "orders").iterdir()), file)
    with file.open("r+b") as stream:
        stream.seek(4)
        stream.write(b"\xff" * 5000)
    spark.read.parquet(str(file)).createTempView("orders")
    with raises(SparkException, "FAILED_READ_FILE.NO_HINT", str(file)):
        spark.sql("SELECT sum(o_orderkey) FROM orders").collect()
    file.unlink()
    with raises(SparkException, "FAILED_READ_FILE.FILE_NOT_EXIST", str(file)):
        spark.sql("SELECT sum(o_custkey) FROM orders").collect()


def test_staged_execution_needs_executors(spark):
    spark.sql("SET spark.fulmen.execution = staged").show()
    with raises(SparkException, "NO_EXECUTORS", "--executors"):
        spark.sql("SELECT count(*) FROM range(10)").collect()
    spark.sql("RESET spark.fulmen.execution")
    assert spark.range(10).count() == 10


def test_deep_plans_work_or_are_refused(server, mode):
    spark = server.session(mode)
    assert rows(spark.sql("SELECT " + "(1 + " * 500 + "id" + ")" * 500 + " FROM range(1)")) == [(500,)]
    with pytest.raises(ParseException, match="deep"):
        spark.sql("SELECT " + "(" * 100000 + "1" + ")" * 100000)
    frame = spark.range(1)
    for step in range(500):
        frame = frame.withColumn("id", F.col("id") + step)
    assert rows(frame) == [(sum(range(500)),)]


def test_a_schema_that_is_nested_too_deeply_is_refused(spark, tmp_path):
    group = b"\x35\x00\x18\x01g\x15\x02\x00"  # required, named g, with one child
    leaf = b"\x15\x02\x25\x00\x18\x01x\x00"
    elements = b"\xfc\x81\x80\x08" + group * (1 << 17) + leaf
    footer = b"\x15\x02\x19" + elements + b"\x16\x00\x19\x0c\x00"
    path = tmp_path / "deep.parquet"
    path.write_bytes(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(Exception, match=r"deep\.parquet.*nested over 128 levels"):
        spark.read.parquet(str(path)).collect()
    assert spark.sql("SELECT 1").first()[0] == 1


def test_bytes_that_are_not_text_never_become_other_text(spark):
    spark.sql("SELECT unhex(hex(id + 127)) AS bytes FROM range(3)").createOrReplaceTempView("raw")
    with raises(UnsupportedOperationException, "UNSUPPORTED_FEATURE", "not UTF-8"):
        spark.sql("SELECT count(DISTINCT CAST(bytes AS STRING)) FROM raw").collect()
    guarded = spark.sql("SELECT if(is_valid_utf8(bytes), CAST(bytes AS STRING), NULL), make_valid_utf8(bytes) FROM raw")
    assert [tuple(row) for row in guarded.collect()] == [("\x7f", "\x7f"), (None, "\ufffd"), (None, "\ufffd")]


@pytest.mark.parametrize("form, option", [("text", "wholetext"), ("json", "multiLine")])
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_file_that_is_not_utf8_is_refused_where_spark_keeps_its_bytes(spark, tmp_path, form, option, is_whole):
    (path := tmp_path / "latin").write_bytes(b'{"value": "caf\xe9"}\n')
    reader = spark.read.format(form).schema("value STRING").option(option, is_whole).option("ignoreCorruptFiles", True)
    with raises(UnsupportedOperationException, "UNSUPPORTED_FEATURE", "not UTF-8", "latin"):
        reader.load(str(path)).collect()
    assert spark.read.json(str(path), encoding="ISO-8859-1").first().value == "café"
