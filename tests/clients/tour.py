"""A job that touches each part of the protocol. Every supported PySpark must pass it."""

import datetime as dt
import sys
from decimal import Decimal

import pandas as pd
from pyspark.errors import AnalysisException, PythonException
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

spark = SparkSession.builder.getOrCreate()


def check(frame, expected):
    found = [tuple(row) for row in frame.collect()]
    assert found == expected, found


def fails(frame, exception, fragment):
    try:
        frame().collect()
    except exception as error:
        assert fragment in str(error), error
    else:
        raise AssertionError(f"no {fragment}")


day = dt.date(2024, 2, 29)
orders = spark.createDataFrame(
    [(1, "a", Decimal("2.50"), day, [1, 2]), (2, "a", None, day, []), (3, "b", Decimal("4.00"), None, None)],
    "id int, shop string, price decimal(5,2), day date, items array<int>",
).cache()
check(orders.groupBy("shop").agg(F.sum("price")).orderBy("shop"), [("a", Decimal("2.50")), ("b", Decimal("4.00"))])
check(orders.select(F.rank().over(Window.partitionBy("shop").orderBy(F.desc("id")))).limit(2), [(1,), (2,)])
check(orders.select(F.explode(F.transform("items", lambda item: item * 10))), [(10,), (20,)])
check(orders.join(orders.alias("other"), "id").select(F.count("*")), [(3,)])
check(spark.sql("SELECT :word, :number + 1", args={"word": "it's", "number": 1}), [("it's", 2)])
assert spark.createDataFrame(pd.DataFrame({"n": range(1000)})).toPandas().n.sum() == 499_500

orders.write.partitionBy("shop").parquet(sys.argv[1])
check(spark.read.parquet(sys.argv[1]).where("shop = 'b'").select("id"), [(3,)])
orders.createOrReplaceTempView("orders")
assert [table.name for table in spark.catalog.listTables()] == ["orders"]

label = F.udf(lambda shop, day: (shop.upper(), day and day.year), "shop string, year int")
check(orders.select(label("shop", "day").alias("label")).select("label.*"), [("A", 2024), ("A", 2024), ("B", None)])
check(orders.select(F.pandas_udf(lambda ids: ids * 2, "long")("id")), [(2,), (4,), (6,)])
sizes = orders.groupBy("shop").applyInPandas(lambda group: pd.DataFrame({"rows": [len(group)]}), "rows int")
check(sizes, [(2,), (1,)])


@F.udtf(returnType="letter string")
class Letters:
    def eval(self, word):
        yield from ((letter,) for letter in word)


check(Letters(F.lit("hi")), [("h",), ("i",)])
fails(lambda: orders.select("missing"), AnalysisException, "UNRESOLVED_COLUMN")
fails(lambda: orders.select(F.udf(lambda: 1 / 0)()), PythonException, "ZeroDivisionError")
