"""Python functions of every shape, in the driver and on executors. The answers are those of Apache Spark 4.3."""

import datetime as dt
import os
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import Server, eventually, raises, rows
from pyspark.errors import AnalysisException, PySparkException, PythonException
from pyspark.sql import Row, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType


@pytest.fixture(scope="module", autouse=True)
def active_session(server):
    """PySpark asks the active session to parse a function's type."""
    session = SparkSession.builder.remote(server.url).create()
    yield
    session.stop()


@pytest.fixture(scope="module")
def cluster():
    started = Server("--executors", 2, "--executor-cores", 1)
    yield started
    started.stop()


@pytest.fixture(scope="module", params=["native", "standard", "staged"])
def anywhere(request, server):
    if request.param == "staged":
        conf = {"spark.fulmen.execution": "staged"}
        return request.getfixturevalue("cluster").session(conf)
    return server.session({"spark.dataproc.engine": "default"} if request.param == "standard" else {})


def numbers(spark, count=25_000):
    return spark.range(count).select(
        "id", (F.col("id") % 7).alias("k"), F.when(F.col("id") % 5 > 0, F.col("id")).alias("v")
    )


def test_scalar_functions_of_each_kind_keep_rows_aligned(anywhere):
    @F.pandas_udf("long")
    def in_pairs(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        held = []
        for batch in batches:
            held.append(batch)
            if len(held) == 2:
                yield pd.concat([held.pop(0), held.pop()]) + 1
        yield from (batch + 1 for batch in held)

    plain = F.udf(lambda value: None if value is None else value + 1, "long", useArrow=False)
    checked = F.udf(lambda value: None if value is None else value + 1, "long", useArrow=True)
    vectorised = F.pandas_udf(lambda values: values + 1, "long")
    arrow = F.arrow_udf(lambda values: pc.add(values, 1), "long")
    frame = numbers(anywhere)
    results = frame.select(
        "v", plain("v"), checked("v"), vectorised("v"), arrow("v"), in_pairs("v"), plain(arrow("v")) - 1
    )
    assert rows(results) == [(v, *[v and v + 1] * 6) for (v,) in rows(frame.select("v"))]


def test_functions_stand_in_any_clause(anywhere):
    half = F.udf(lambda value: value // 2, "long")
    close = F.udf(lambda left, right: abs(left - right) == 3, "boolean")
    frame, other = anywhere.range(6), anywhere.range(3).toDF("other")
    assert rows(frame.where(half("id") == 1)) == [(2,), (3,)]
    assert rows(frame.groupBy(half("id").alias("h")).agg(half(F.sum(half("id")))).orderBy("h")) == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]
    assert rows(frame.orderBy(half("id").desc(), "id").limit(3)) == [(4,), (5,), (2,)]
    assert sorted(rows(other.join(frame, half("id") == F.col("other") * 2, "left"))) == [
        (0, 0),
        (0, 1),
        (1, 4),
        (1, 5),
        (2, None),
    ]
    assert sorted(rows(other.join(frame, close("id", "other")))) == [(0, 3), (1, 4), (2, 5)]
    with raises(AnalysisException, "UNSUPPORTED_FEATURE.PYTHON_UDF_IN_ON_CLAUSE"):
        other.join(frame, close("id", "other"), "left").collect()


def test_a_filter_guards_a_function(anywhere):
    length = F.udf(lambda text: len(text), "int")
    frame = anywhere.range(4).select(F.when(F.col("id") > 1, F.repeat(F.lit("x"), F.col("id"))).alias("text"))
    assert rows(frame.where(F.col("text").isNotNull() & (length("text") > 2))) == [("xxx",)]


@pytest.mark.parametrize("use_arrow", [False, True])
def test_every_type_goes_there_and_back(spark, use_arrow):
    schema = (
        "b boolean, y tinyint, f float, d decimal(6,2), s string, x binary, day date, at timestamp,"
        "local timestamp_ntz, span interval day to second, list array<struct<a:int>>, pairs map<string,array<double>>"
    )
    moment = dt.datetime(2024, 3, 10, 2, 30, 1, 5)
    values = (True, -3, 1.5, Decimal("12.30"), "é", b"\0\xff", moment.date(), moment, moment)
    frame = spark.createDataFrame(
        [(*values, dt.timedelta(1, 2, 3), [(1,), None], {"k": [0.5, None]}), (None,) * 12], schema
    )
    same = [F.udf(lambda value: value, field.dataType, useArrow=use_arrow)(field.name) for field in frame.schema]
    assert rows(frame.select(same)) == rows(frame)
    classes = F.udf(lambda *values: " ".join(type(value).__name__ for value in values), useArrow=use_arrow)
    assert frame.select(classes(*frame.columns)).first()[0] == (
        "bool int float Decimal str bytes date datetime datetime timedelta list dict"
    )


@pytest.mark.parametrize(
    ("value", "result", "expected"),
    [
        (1, "double", None),
        (1.5, "int", None),
        (True, "int", None),
        (300, "tinyint", 44),
        (1 << 70, "long", None),
        (True, "string", "true"),
        (1e10, "string", "1.0E10"),
        ([1, None, "a"], "string", "[1, null, a]"),
        (Decimal("1.005"), "decimal(4,2)", Decimal("1.01")),
        ((1, "x"), "array<int>", [1, None]),
        ({"b": 2}, "struct<a:int,b:int>", Row(a=None, b=2)),
    ],
)
def test_without_arrow_a_result_of_another_class_is_null(spark, value, result, expected):
    assert spark.range(1).select(F.udf(lambda: value, result, useArrow=False)()).first()[0] == expected


def test_aggregates_over_groups_and_frames(anywhere):
    @F.pandas_udf("double")
    def total(values: pd.Series) -> float:
        return values.sum()

    frame = numbers(anywhere, 300)
    assert sorted(rows(frame.groupBy("k").agg(total("v")))) == sorted(rows(frame.groupBy("k").agg(F.sum("v"))))
    by_key = Window.partitionBy("k")
    ordered = by_key.orderBy(F.desc("id"))
    for window in [by_key, ordered, ordered.rowsBetween(-2, 1), ordered.rangeBetween(7, 15), Window.orderBy("k")]:
        both = frame.select(total("v").over(window), F.coalesce(F.sum("v").over(window), F.lit(0)))
        assert [own for own, _ in rows(both)] == [built_in for _, built_in in rows(both)]


def test_groups_arrive_whole_and_in_order(anywhere):
    def summary(key, group):
        return pd.DataFrame({"rows": [len(group)], "sorted": group.id.is_monotonic_increasing, "k": key[0]})

    def arrow_summary(group):
        return pa.table({"k": group["k"][:1], "rows": [group.num_rows]})

    frame = numbers(anywhere, 70_000)
    assert sorted(
        rows(frame.groupBy("k").applyInPandas(summary, "k long, rows long, sorted boolean").drop("sorted"))
    ) == [(k, 10_000) for k in range(7)]
    small = frame.withColumn("k", F.floor(F.col("id") / 70))
    assert sorted(rows(small.groupBy("k").applyInArrow(arrow_summary, "k long, rows long"))) == [
        (k, 70) for k in range(1000)
    ]


def test_a_groups_nulls_decide_only_its_own_dtypes(spark):
    frame = spark.createDataFrame([(1, 1), (2, None), (2, 3), (None, 4)], "k int, v long")
    dtypes = frame.groupBy("k").applyInPandas(
        lambda group: pd.DataFrame([[str(group.v.dtype), len(group)]]), "t string, n int"
    )
    assert sorted(rows(dtypes)) == [("float64", 2), ("int64", 1), ("int64", 1)]


def test_a_cogroup_pairs_groups_and_gives_empty_frames(anywhere):
    def sizes(key, left, right):
        return pd.DataFrame([(key[0], len(left), right.word.str.len().sum())])

    left = anywhere.createDataFrame([(1, 0.5), (1, 1.5), (2, None), (None, 1.0)], "k int, x double")
    right = anywhere.createDataFrame([("ab", 2), ("c", 3), ("def", 3)], "word string, k int")
    paired = left.groupBy("k").cogroup(right.groupBy("k")).applyInPandas(sizes, "k int, rows int, letters int")
    assert rows(paired.orderBy("k")) == [(None, 1, 0), (1, 2, 0), (2, 1, 2), (3, 0, 4)]


def test_a_map_sees_each_partition_once(anywhere):
    def count(frames):
        from pyspark import TaskContext

        yield pd.DataFrame({"rows": [sum(map(len, frames))], "partition": TaskContext.get().partitionId()})

    counted = anywhere.range(0, 30_001, numPartitions=3).mapInPandas(count, "partition int, rows long")
    assert rows(counted) == [(0, 10_000), (1, 10_000), (2, 10_001)]
    evens = anywhere.range(5).mapInArrow(
        lambda batches: (b.filter(pc.equal(pc.bit_wise_and(b["id"], 1), 0)) for b in batches), "id long"
    )
    assert rows(evens) == [(0,), (2,), (4,)]


def test_table_functions_take_columns_and_tables(anywhere):
    class Repeat:
        def eval(self, value, times):
            yield from ((value, time) for time in range(times))

    class Trail:
        def __init__(self):
            self.seen = []

        def eval(self, row):
            self.seen.append(str(row.id))

        def terminate(self):
            yield (">".join(self.seen),)

    anywhere.udtf.register("repeated", F.udtf(Repeat, returnType="value long, time int"))
    anywhere.udtf.register("trail", F.udtf(Trail, returnType="ids string"))
    lateral = anywhere.sql("SELECT * FROM range(3), LATERAL repeated(times => id, value => id * 10)")
    assert rows(lateral) == [(1, 10, 0), (2, 20, 0), (2, 20, 1)]
    trails = anywhere.sql("SELECT * FROM trail(TABLE(SELECT * FROM range(5)) PARTITION BY id % 2 ORDER BY id DESC)")
    assert sorted(rows(trails)) == [("3>1",), ("4>2>0",)]


def test_a_table_function_chooses_its_schema_and_order(spark):
    from pyspark.sql.udtf import AnalyzeResult, OrderingColumn

    @F.udtf
    class Top:
        @staticmethod
        def analyze(table, name):
            schema = StructType().add(name.value, table.dataType["id"].dataType)
            return AnalyzeResult(schema, withSinglePartition=True, orderBy=[OrderingColumn("id", ascending=False)])

        def eval(self, row, name):
            from pyspark.sql.udtf import SkipRestOfInputTableException

            self.best = row.id
            raise SkipRestOfInputTableException

        def terminate(self):
            yield (self.best,)

    assert Top(spark.range(9).asTable(), F.lit("best")).collect() == [Row(best=8)]


def test_registered_functions_belong_to_their_session(server, spark):
    spark.udf.register("Twice", lambda value: value * 2, "long")
    frame = spark.sql("SELECT twice(id), count(*) FROM range(2) GROUP BY twice(id) ORDER BY 1")
    assert (frame.columns, rows(frame)) == (["Twice(id)", "count(1)"], [(0, 1), (2, 1)])
    assert spark.catalog.functionExists("twice")
    with raises(AnalysisException, "UNRESOLVED_ROUTINE"):
        server.session().sql("SELECT twice(1)").collect()
    spark.sql("DROP TEMPORARY FUNCTION twice")
    assert not spark.catalog.functionExists("twice")


def test_artifacts_reach_only_their_sessions_workers(cluster, tmp_path):
    (tmp_path / "rates.py").write_text("RATE = 3\n")
    (tmp_path / "word.txt").write_text("file")
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", "NAME = 'zip'\n")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("weights.txt", "archive")

    def read_all():
        import rates
        import zipped

        return f"{rates.RATE} {zipped.NAME} {Path('word.txt').read_text()} {Path('unpacked/weights.txt').read_text()}"

    spark, stranger = (cluster.session({"spark.fulmen.execution": "staged"}) for _ in range(2))
    spark.addArtifacts(str(tmp_path / "rates.py"), str(tmp_path / "library.zip"), pyfile=True)
    spark.addArtifacts(str(tmp_path / "word.txt"), file=True)
    spark.addArtifacts(f"{tmp_path}/model.zip#unpacked", archive=True)
    assert rows(spark.range(1).select(F.udf(read_all)())) == [("3 zip file archive",)]
    with pytest.raises(PythonException, match="No module named 'rates'"):
        stranger.range(1).select(F.udf(read_all)()).collect()


def test_an_exception_reaches_the_client_with_its_traceback(anywhere):
    def reciprocal(value):
        return 1 / value

    with pytest.raises(PythonException) as caught:
        anywhere.range(3).select(F.udf(reciprocal, "double")("id")).collect()
    assert all(part in str(caught.value) for part in ["Traceback", "in reciprocal", "ZeroDivisionError"])


def test_wrong_results_are_named(spark):
    frame = spark.range(3).coalesce(1)
    for failing, cause in [
        (frame.select(F.pandas_udf(lambda values: values[:1], "long")("id")), "RESULT_ROWS_MISMATCH"),
        (frame.select(F.pandas_udf(lambda values: 1, "long")("id")), "UDF_RETURN_TYPE"),
        (frame.select(F.pandas_udf(lambda values: values + 0.5, "long")("id")), "truncated"),
        (frame.groupBy("id").applyInPandas(lambda group: group, "other long"), "RESULT_COLUMN_NAMES_MISMATCH"),
        (frame.select(F.udf(lambda: Decimal(100), "decimal(4,2)", useArrow=False)()), "NUMERIC_VALUE_OUT_OF_RANGE"),
        (frame.select(F.udf(lambda value: next(iter([])), "long")("id")), "STOP_ITERATION_OCCURRED"),
    ]:
        with pytest.raises(PythonException, match=cause):
            failing.collect()


def test_a_worker_that_dies_fails_only_its_query(spark):
    for ending, status in [
        (lambda: os._exit(3), "exit status: 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
    ]:
        with raises(PySparkException, "PYTHON_WORKER_FAILED", status):
            spark.range(1).select(F.udf(ending)()).collect()
    spark.conf.set("spark.executor.pyspark.memory", "2g")
    with pytest.raises(PythonException, match="MemoryError"):
        spark.range(1).select(F.udf(lambda: len(bytearray(3 << 30)))()).collect()
    assert rows(spark.range(1).select(F.udf(lambda: print("noise") or "fine")())) == [("fine",)]


def test_cancelling_ends_a_hung_worker(spark, tmp_path):
    marker = tmp_path / "pid"

    def hang():
        marker.write_text(str(os.getpid()))
        time.sleep(10_000)

    def run():
        with pytest.raises(PySparkException, match="OPERATION_CANCELED"):
            spark.range(1).select(F.udf(hang)()).collect()

    query = threading.Thread(target=run)
    query.start()
    pid = eventually(lambda: marker.exists() and marker.read_text())
    assert rows(spark.range(1).select(F.udf(lambda: "others go on")())) == [("others go on",)]
    spark.interruptAll()
    query.join()
    eventually(lambda: not Path("/proc", pid).exists())


def test_another_version_of_python_is_named(spark):
    function = F.udf(lambda: "x")
    column = function()
    column._expr._function._python_ver = "2.7"
    with pytest.raises(PythonException, match=r"PYTHON_VERSION_MISMATCH.*2\.7"):
        spark.range(1).select(column).collect()


def test_sql_runs_without_python(start):
    spark = start(Server, env={"PYSPARK_PYTHON": "/no/such/python"}).session()
    assert rows(spark.sql("SELECT 1")) == [(1,)]
    with raises(PySparkException, "PYTHON_WORKER_FAILED", "/no/such/python", "PYSPARK_PYTHON"):
        spark.range(1).select(F.udf(lambda: "x")()).collect()
