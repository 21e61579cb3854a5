"""PySpark programs over the table `events`, each of which returns rows to compare. The worker imports this alone."""

from collections.abc import Callable
from typing import Any

Rows = list[Any]
ROUND_TRIPS = 200


def plain_udf(spark: Any) -> Rows:
    from pyspark.sql import functions as F

    score = F.udf(lambda n, text: n % 7 + len(text), "long")
    return list(spark.table("events").select(F.sum(score("n", "number_text"))).collect())


def pandas_udf(spark: Any) -> Rows:
    from pyspark.sql import functions as F

    scaled = F.pandas_udf(lambda x, n: x * 2 + n, "double")
    return list(spark.table("events").select(F.max(scaled("x", "n"))).collect())


def apply_in_pandas(spark: Any) -> Rows:
    groups = spark.table("events").select("shop", "id", "x").groupBy("shop")
    centred = groups.applyInPandas(
        lambda group: group.assign(x=group.x - group.x.mean()), "shop int, id long, x double"
    )
    return list(centred.selectExpr("count(*)", "max(x)").collect())


def to_pandas(spark: Any) -> Rows:
    frame = spark.table("events").where("id % 2 = 0").select("id", "n", "x", "number_text").toPandas()
    return [[len(frame), int(frame.n.sum())]]


def create_data_frame(spark: Any) -> Rows:
    import numpy
    import pandas

    ids = numpy.arange(spark.table("events").count() // 2)
    frame = pandas.DataFrame({"id": ids, "shop": ids % 1000, "x": ids / 7})
    return list(spark.createDataFrame(frame).selectExpr("sum(id)", "max(shop)", "max(x)").collect())


def with_column_chain(spark: Any) -> Rows:
    from pyspark.sql import functions as F

    frame = spark.range(10).withColumn("c0", F.col("id"))
    for step in range(1, 500):
        frame = frame.withColumn(f"c{step}", F.col(f"c{step - 1}") + step)
    return list(frame.collect())


def round_trips(spark: Any) -> Rows:
    return [spark.sql(f"SELECT {trip}").collect()[0] for trip in range(ROUND_TRIPS)]


WORKLOADS: dict[str, Callable[[Any], Rows]] = {
    workload.__name__: workload
    for workload in (
        plain_udf,
        pandas_udf,
        apply_in_pandas,
        to_pandas,
        create_data_frame,
        with_column_chain,
        round_trips,
    )
}
