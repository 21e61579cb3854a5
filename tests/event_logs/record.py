"""Has Apache Spark write the event logs in this folder. Run it with a Python that has `pyspark`, and with a JDK.

Spark records paths, hosts and users. Each file is therefore read back through its own Spark codec, cleared of
those, and written through the same codec.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

HERE = Path(__file__).resolve().parent
CODECS = ["lz4", "lzf", "snappy", "zstd"]
JAVA_FUNCTION = """public class Twice implements org.apache.spark.sql.api.java.UDF1<Long, Long> {
    public Long call(Long value) { return 2 * value; }
}"""


def small(spark):
    spark.range(1000).groupBy(F.col("id") % 7).count().collect()


def rolling(spark):
    small(spark)
    # Spark starts a new file only after megabytes.
    spark.sparkContext.setLocalProperty("padding", "x" * (6 << 20))
    small(spark)
    spark.sparkContext.setLocalProperty("padding", None)
    spark.sparkContext.parallelize(range(10), 1).count()


def sql(spark):
    spark.read.parquet("sales").createOrReplaceTempView("sales")
    spark.read.json("shops").createOrReplaceTempView("shops")
    for query in [
        """SELECT name, sum(price), avg(price), count(DISTINCT day) FROM sales JOIN shops USING (shop)
           WHERE note LIKE '%1%' AND note <> 'mystery(1)' GROUP BY ROLLUP (name) ORDER BY 2 DESC LIMIT 3""",
        """SELECT * FROM (SELECT shop, rank() OVER (PARTITION BY shop ORDER BY price) AS place FROM sales)
           WHERE place = 1 AND shop > (SELECT min(shop) FROM shops)""",
        """SELECT /*+ MERGE(a) */ regexp_extract(a.note, 'n(\\\\d+)', 1), base64(b.note), year(a.day), word
           FROM sales a JOIN sales b USING (id) LATERAL VIEW explode(split(a.note, ' ')) AS word""",
        "SHOW TABLES",
    ]:
        spark.sql(query).collect()


def dataframes(spark):
    sales = spark.read.parquet("sales").cache()
    names = spark.createDataFrame([(1, "one"), (2, "two")], "shop long, name string")
    sales.join(names, "shop").groupBy("name").pivot("shop", [1, 2]).agg(F.max("price")).show()
    sales.select(F.collect_list("id").over(Window.partitionBy("shop").orderBy("id").rowsBetween(-1, 0))).collect()
    sales.repartition(2).write.partitionBy("shop").orc("copy")
    sales.write.format("noop").mode("overwrite").save()


def python_functions(spark):
    @F.udf("long", useArrow=False)
    def plus_one(value):
        return value + 1

    @F.pandas_udf("long")
    def squared(values):
        return values * values

    numbers = spark.range(100)
    numbers.select(plus_one("id"), squared("id")).collect()
    numbers.groupBy("id").applyInPandas(lambda group: group, "id long").collect()


def rdds(spark):
    words = spark.sparkContext.textFile("shops").flatMap(str.split)
    words.map(lambda word: (word, 1)).reduceByKey(int.__add__).collect()
    spark.createDataFrame(words.map(lambda word: (word,)), "word string").collect()
    spark.range(10).rdd.map(tuple).count()


def unsupported(spark):
    small(spark)
    spark.udf.registerJavaFunction("twice", "Twice", "long")
    spark.sql("SELECT twice(id) FROM range(10)").collect()
    spark.sql("SELECT twice(id), count(*) FROM range(10) GROUP BY 1").collect()
    spark.sql("SELECT reflect('java.lang.Math', 'abs', id) FROM range(10)").collect()
    spark.sql("SELECT TRANSFORM(id) USING 'cat' AS copy FROM range(10)").collect()
    spark.range(10).write.jdbc("jdbc:derby:memory:db;create=true", "numbers")
    spark.read.jdbc("jdbc:derby:memory:db", "numbers").collect()
    stream = spark.readStream.schema("shop long").json("shops")
    stream.writeStream.format("noop").trigger(availableNow=True).start().awaitTermination()


def session(name, conf):
    builder = SparkSession.builder.master("local[1]").appName(name)
    common = {
        "spark.driver.host": "localhost",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": "classes",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
    }
    return builder.config(map=common | conf).getOrCreate()


def make_tables():
    spark = session("tables", {})
    columns = ["id", "id % 3 AS shop", "CAST(id AS DECIMAL(7, 2)) AS price", "concat('n', id, ' x') AS note"]
    spark.range(100).selectExpr(*columns, "date_add(DATE '2024-01-01', int(id)) AS day").write.parquet("sales")
    spark.range(3).selectExpr("id AS shop", "concat('shop ', id) AS name").write.json("shops")
    spark.stop()


def cleared(line):
    event = json.loads(line)
    if event["Event"] == "SparkListenerEnvironmentUpdate":
        properties = {key: value for key, value in event["Spark Properties"].items() if key.startswith("spark.sql.")}
        event = {key: {} for key in event} | {"Event": event["Event"], "Spark Properties": properties}
    if "Properties" in event:
        event["Properties"].pop("padding", None)
    if "User" in event:
        event["User"] = "spark"
    text = json.dumps(event, separators=(",", ":"), ensure_ascii=False)
    for path, neutral in [(os.getcwd(), "/data"), (str(HERE), "/app"), (sys.prefix, "/venv")]:
        text = text.replace(path, neutral)
    return re.sub(r"/tmp/[\w./-]+", "/scratch", text) + "\n"


def copy_cleared(jvm, source, target):
    reading, writing = jvm.java.io.FileInputStream(str(source)), jvm.java.io.FileOutputStream(str(target))
    if source.suffix[1:] in CODECS:
        codec = jvm.org.apache.spark.io.CompressionCodec.createCodec(
            jvm.org.apache.spark.SparkConf(), source.suffix[1:]
        )
        reading, writing = codec.compressedInputStream(reading), codec.compressedOutputStream(writing)
    for line in bytes(reading.readAllBytes()).decode().splitlines():
        writing.write(cleared(line).encode())
        if '"SparkListenerJobEnd"' in line:
            writing.flush()
    writing.close()


def record(folder, work, codec="zstd", name=None, rolls=False):
    logs = Path(tempfile.mkdtemp(dir="."))
    conf = {
        "enabled": "true",
        "dir": logs.resolve().as_uri(),
        "compress": str(codec is not None),
        "compression.codec": codec or "zstd",
        "rolling.enabled": str(rolls),
        "rolling.maxFileSize": "10m",
    }
    spark = session(name or folder, {f"spark.eventLog.{key}": value for key, value in conf.items()})
    jvm = spark._jvm
    work(spark)
    spark.stop()
    shutil.rmtree(HERE / folder, ignore_errors=True)
    for source in logs.rglob("[!.]*"):
        if source.is_file():
            target = HERE / folder / source.relative_to(logs)
            target.parent.mkdir(parents=True, exist_ok=True)
            copy_cleared(jvm, source, target)


def main():
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    Path("Twice.java").write_text(JAVA_FUNCTION)
    jars = Path(pyspark.__file__).parent / "jars" / "*"
    subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", "classes", "Twice.java"], check=True)
    make_tables()
    record("plain", small, codec=None, name='=HYPERLINK("x")\tnightly\n\x1b[31mreport')
    for codec in CODECS:
        record(codec, small, codec)
    record("rolling", rolling, rolls=True)
    for work in [sql, dataframes, python_functions, rdds, unsupported]:
        record(work.__name__, work)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
