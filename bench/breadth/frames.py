"""The cases as PySpark DataFrames."""

from collections.abc import Callable
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from .shapes import BOTS, CART_TYPE, HOST, REQUEST, WIDE_NUMBERS


def top(frame: DataFrame, key: Column, measure: Column) -> DataFrame:
    return frame.groupBy(key.alias("k")).agg(measure.alias("n")).orderBy(F.desc("n"), "k").limit(20)


def cases(spark: SparkSession, out: Path) -> dict[str, Callable[[], DataFrame]]:
    logs, users, networks, campaigns, wide = map(spark.table, ["logs", "users", "networks", "campaigns", "wide"])
    rows, total, col = F.count("*"), F.sum("bytes"), F.col

    def part(group: int) -> Column:
        return F.regexp_extract("line", REQUEST, group)

    def path(text: str) -> Column:
        return F.get_json_object("payload", text)

    def split_visits() -> DataFrame:
        in_time = Window.partitionBy("user_id").orderBy("moment", "id")
        is_new = col("moment") > col("before") + F.expr("INTERVAL 30 MINUTE")
        visit = F.sum(F.when(is_new, 1).otherwise(0)).over(in_time.rowsBetween(Window.unboundedPreceding, 0))
        visits = logs.withColumn("before", F.lag("moment").over(in_time)).withColumn("visit", visit)
        return visits.agg(rows, F.max("visit"), F.sum("visit"))

    def write(frame: DataFrame, *partitions: str) -> DataFrame:
        frame.write.partitionBy(*partitions).parquet(str(out))
        return spark.read.parquet(str(out)).agg(rows)

    place = F.row_number().over(Window.partitionBy("user_id").orderBy(F.desc("bytes")))
    recent = total.over(Window.partitionBy("country").orderBy("id").rowsBetween(-99, 0))
    later = (col("a.session") == col("b.session")) & (col("a.id") < col("b.id"))
    running = (col("country") == col("market")) & (col("moment") >= col("starts")) & (col("moment") < col("ends"))
    return {
        "parse_lines": lambda: logs.groupBy(part(1), part(3).cast("int")).agg(F.sum(part(4).cast("long"))),
        "find_bots": lambda: logs.where(col("line").rlike(BOTS)).groupBy("country").count(),
        "top_routes": lambda: top(logs, F.regexp_replace(F.substring_index("url", "?", 1), "[0-9]+", "N"), rows),
        "top_referrers": lambda: top(logs, F.regexp_extract("referrer", HOST, 1), rows),
        "search_lines": lambda: logs.where(F.lower("line").like("%checkout%safari%")).agg(rows, F.max("bytes")),
        "count_words": lambda: top(logs.select(F.explode(F.split("search", " ")).alias("word")), col("word"), rows),
        "hourly_errors": lambda: logs.groupBy(F.dayofmonth("moment"), F.hour("moment")).agg(
            rows, F.count_if(col("status") >= 400), F.avg("bytes")
        ),
        "top_sessions": lambda: (
            logs.groupBy("session").agg(total.alias("total"), rows).orderBy(F.desc("total"), "session").limit(10)
        ),
        "group_pairs": lambda: (
            logs.groupBy("user_id", "url")
            .agg(rows.alias("n"), total.alias("total"))
            .agg(rows, F.max("n"), F.max("total"))
        ),
        "count_distinct": lambda: logs.agg(*map(F.count_distinct, ["ip", "session", "url"])),
        "distinct_by_country": lambda: logs.groupBy("country").agg(
            F.count_distinct("user_id"), F.count_distinct("session"), total
        ),
        "distinct_rows": lambda: logs.select("referrer", "agent", "status").distinct().agg(rows),
        "percentiles": lambda: logs.groupBy("country").agg(F.median("bytes"), F.percentile("bytes", 0.99)),
        "rollup": lambda: logs.rollup("country", "status").agg(rows, total),
        "json_paths": lambda: logs.groupBy(path("$.device.os")).agg(F.sum(path("$.reply.millis").cast("long"))),
        "json_arrays": lambda: (
            logs.select(F.inline(F.from_json("payload", CART_TYPE)["cart"])).groupBy("quantity").agg(rows, F.max("sku"))
        ),
        "struct_fields": lambda: logs.groupBy("device.os").agg(F.avg("device.screen.width"), rows),
        "explode_carts": lambda: top(logs.select(F.inline("cart")), col("sku"), F.sum("quantity")),
        "wide_aggregate": lambda: wide.where(col("c3") < "value 11").groupBy("c3").agg(*map(F.max, WIDE_NUMBERS)),
        "wide_top": lambda: wide.where(col("c0") % 7 == 1).orderBy(F.desc("c1"), "id").limit(20),
        "wide_copy": lambda: write(wide.where(col("c0") % 2 == 0)),
        "split_visits": split_visits,
        "largest_per_user": lambda: logs.withColumn("place", place).where(col("place") <= 3).agg(rows, total),
        "moving_sum": lambda: logs.withColumn("recent", recent).groupBy("country").agg(F.max("recent")),
        "skewed_join": lambda: (
            logs.join(users, "user_id").groupBy("plan").agg(rows, F.sum(col("bytes") * col("score")), F.max("email"))
        ),
        "self_join": lambda: (
            logs.alias("a").join(logs.alias("b"), later).groupBy("a.status").agg(rows, F.sum("b.bytes"))
        ),
        "range_join": lambda: (
            logs.join(networks, col("ip").between(col("low"), col("high"))).groupBy("owner").agg(rows, total)
        ),
        "interval_join": lambda: logs.join(campaigns, running).groupBy("country").agg(rows, F.sum("budget")),
        "anti_join": lambda: logs.join(logs.where(col("status") == 500), "session", "anti").agg(rows, total),
        "deep_page": lambda: logs.select("id", "referrer").orderBy(F.desc("referrer"), "id").offset(50_000).limit(100),
        "sorted_write": lambda: write(logs.select("session", "id", "url", "bytes").orderBy("session", "id")),
        "partitioned_write": lambda: write(
            logs.select("id", "user_id", "url", "agent", "bytes", F.to_date("moment").alias("day")), "day"
        ),
    }
