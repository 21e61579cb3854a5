"""The arguments of `spark.sql`."""

import datetime
from decimal import Decimal

from conftest import raises, rows
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import functions as F


def test_arguments_keep_their_types(spark):
    values = (1, -2.5, "it's", datetime.date(2024, 2, 29), None, [1, 2], Decimal("1.50"), True)
    assert rows(spark.sql("SELECT ?, ?, ?, ?, ?, ?, ?, ?", list(values))) == [values]
    assert rows(spark.sql("SELECT :m['k'], 1 - :n", {"m": F.create_map(F.lit("k"), F.lit(7)), "n": -1})) == [(7, 2)]


def test_text_is_never_read_as_sql(spark):
    for text in ["' OR '1' = '1", "\\'; DROP TABLE t; --", "?", ":text", "${spark.sql.ansi.enabled}"]:
        assert rows(spark.sql("SELECT :text, '?', ':text'", {"text": text})) == [(text, "?", ":text")]
    with raises(ParseException, "PARSE_SYNTAX_ERROR"):
        spark.sql("SELECT * FROM IDENTIFIER(?)", ["range(1) UNION SELECT 2"])


def test_one_text_with_two_sets_of_arguments_gives_two_frames(spark):
    first, second = (spark.sql("SELECT id FROM range(10) WHERE id < :n", {"n": n}) for n in (1, 2))
    assert rows(first) == [(0,)]
    assert second.union(first).count() == 3


def test_commands_take_arguments(spark):
    spark.sql("CREATE TEMPORARY VIEW IDENTIFIER(:name) AS SELECT :value AS x", {"name": "bound", "value": "a"})
    assert rows(spark.sql("EXECUTE IMMEDIATE 'SELECT x, ? FROM bound' USING ?", [2]).select("*")) == [("a", 2)]


def test_missing_and_computed_arguments_are_refused(spark):
    with raises(AnalysisException, "UNBOUND_SQL_PARAMETER"):
        spark.sql("SELECT :a, :b", {"a": 1})
    with raises(AnalysisException, "INVALID_SQL_ARG"):
        spark.sql("SELECT :a", {"a": F.lit(1) + 1})
    with raises(AnalysisException, "UNBOUND_SQL_PARAMETER"):
        spark.sql("CREATE VIEW stored_with_marker AS SELECT :a AS a", {"a": 1})


def test_functions_that_multiply_their_calls_are_refused(spark):
    spark.sql("CREATE TEMPORARY FUNCTION level0() RETURN 1")
    with raises(AnalysisException, "FAILED_TO_PARSE_TOO_COMPLEX"):
        for level in range(1, 4):
            calls = ", ".join([f"level{level - 1}()"] * 50)
            spark.sql(f"CREATE TEMPORARY FUNCTION level{level}() RETURN greatest({calls})")
