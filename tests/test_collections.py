"""Functions of collections and aggregates that only the DataFrame API reaches."""

import pytest
from conftest import rows
from pyspark.sql.connect import functions as F
from pyspark.sql.connect.functions.builtin import _invoke_function_over_columns as internal
from pyspark.sql.connect.window import Window


@pytest.fixture
def readings(spark):
    data = [(1, 2, 1.5), (2, None, None), (3, 3, 2.0), (4, 3, None), (5, None, 4.0), (6, 2, 1.0)]
    return spark.createDataFrame(data, "i int, x int, y double")


def test_python_lambdas_nest_and_read_the_row(readings):
    sums = F.transform(F.array(F.lit(10), "i"), lambda a: F.aggregate(F.array("i", "i"), a, lambda s, b: s + b + a))
    assert rows(readings.where("i = 2").select(sums)) == [([34, 10],)]


def test_generators_take_aliases_and_replace_columns(readings):
    first = readings.where("i = 1")
    assert rows(first.withColumn("x", F.explode(F.array("x", "i"))).select("i", "x")) == [(1, 2), (1, 1)]
    entries = first.select(F.posexplode(F.create_map(F.lit("k"), "x")).alias("p", "k", "v"))
    assert (entries.columns, rows(entries)) == (["p", "k", "v"], [(0, "k", 2)])
    assert first.select(F.inline(F.arrays_zip(F.array("x").alias("named"), F.array("i")))).columns == ["named", "1"]


def test_window_functions_take_ignore_nulls_as_an_argument(readings):
    second = F.nth_value("x", 2, True).over(Window.orderBy("i"))
    assert rows(readings.select(second).orderBy("i")) == [(None,), (None,), (3,), (3,), (3,), (3,)]


def test_aggregates_of_the_pandas_api(readings):
    products = [internal("pandas_product", "x", F.lit(drops_nulls)) for drops_nulls in (True, False)]
    modes = F.sort_array(internal("pandas_mode", "x", F.lit(False)))
    lowest = internal("collect_top_k", "x", F.lit(3), F.lit(True))
    assert rows(readings.select(*products, modes, lowest)) == [(36, None, [None, 2, 3], [2, 2, 3])]
    [shape] = rows(readings.select(internal("pandas_skew", "y"), internal("pandas_kurt", "y")))
    assert shape == pytest.approx((1.4430588355316425, 2.23486717956162))


def test_window_functions_of_the_pandas_api(readings):
    running = Window.orderBy("i").rowsBetween(Window.unboundedPreceding, 0)
    mean = F.round(internal("ewm", "y", F.lit(0.5), F.lit(False)).over(running), 3)
    found = internal("array_binary_search", F.array(F.lit(1), F.lit(3)), "i")
    result = readings.select(mean, internal("null_index", "y").over(running), found).orderBy("i")
    assert rows(result) == [(1.5, 0, 0), (1.5, 1, -2), (1.9, 0, 1), (1.9, 1, -3), (3.5, 0, -3), (1.991, 0, -3)]
