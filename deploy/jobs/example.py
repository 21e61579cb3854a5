"""A PySpark job with a Python function, a shuffle and no input."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

spark = SparkSession.builder.appName("example").getOrCreate()
visits = spark.range(1_000_000).select((F.col("id") % 1000).alias("user"), (F.col("id") % 3).alias("page"))
title = F.udf(lambda page: ["home", "search", "cart"][page], "string")
pages = visits.groupBy("page").agg(F.count("*").alias("visits"), F.countDistinct("user").alias("users"))
pages.select(title("page").alias("page"), "visits", "users").orderBy("page").show()
print(pages.agg(F.sum("visits")).first()[0], "visits")
