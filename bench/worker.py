"""Runs queries on one engine, in a process of its own.

Any interpreter that has the engine can run this file, so it imports nothing through its package. It reads a JSON line
of set-up and then one for each query, and answers each with a JSON line that has the seconds it took.
"""

import importlib
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

Run = Callable[[str], Sequence[Sequence[Any]]]
Setup = dict[str, Any]
# The first query would otherwise pay for the client's imports.
WARM_UP = "SELECT 1"


def standard_quotes(sql: str) -> str:
    return sql.replace("`", '"')


def through_pyspark(builder: Any, setup: Setup) -> Run:
    spark = builder.getOrCreate()
    for name, path in setup["tables"].items():
        spark.read.parquet(path).createOrReplaceTempView(name)
    if setup["suite"] == "pyspark":
        workloads = importlib.import_module("workloads").WORKLOADS
        return lambda name: workloads[name](spark) if name in workloads else spark.sql(name).collect()
    if setup["suite"] == "frames":
        cases = importlib.import_module("breadth.frames").cases
        return lambda name: (spark.sql(name) if name == WARM_UP else cases(spark, setup["out"])[name]()).collect()

    def run(sql: str) -> Any:
        frame = spark.sql(sql)
        # A write is done by now, and PySpark cannot read the count that Sail gives for it.
        return [] if sql.startswith(("CREATE", "INSERT")) else frame.collect()

    return run


def fulmen(setup: Setup) -> Run:
    from pyspark.sql import SparkSession

    return through_pyspark(SparkSession.builder.remote(setup["url"]), setup)


def sail(setup: Setup) -> Run:
    os.environ.setdefault("SAIL_OPTIMIZER__ENABLE_JOIN_REORDER", "true")
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    # The set-up outlives this call, and keeps the server from being collected.
    setup["server"] = server = SparkConnectServer("127.0.0.1")
    server.start()
    return through_pyspark(SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}"), setup)


def spark(setup: Setup) -> Run:
    from pyspark.sql import SparkSession

    # Spark's defaults suit a cluster, and would handicap it on one host.
    half_of_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    options = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-Xss64m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": f"{half_of_memory >> 20}m",
        "spark.sql.autoBroadcastJoinThreshold": "64m",
        "spark.sql.shuffle.partitions": 4 * (os.cpu_count() or 1),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    return through_pyspark(SparkSession.builder.master("local[*]").config(map=options), setup)


def duckdb(setup: Setup) -> Run:
    import duckdb

    database = duckdb.connect(config={"default_null_order": "nulls_first_on_asc_last_on_desc"})
    database.execute("SET parquet_metadata_cache = true")
    for name, path in setup["tables"].items():
        database.read_parquet(f"{path}/*.parquet" if Path(path).is_dir() else path).create_view(name)
    return lambda sql: database.execute(standard_quotes(sql)).fetchall()


def polars(setup: Setup) -> Run:
    import polars

    tables = {name: polars.scan_parquet(path) for name, path in setup["tables"].items()}
    context = polars.SQLContext(tables)
    cases = importlib.import_module("breadth.lazy_frames").cases

    def run(sql: str) -> Any:
        if setup["suite"] == "frames" and sql != WARM_UP:
            return cases(tables, setup["out"])[sql]().collect(engine="streaming").rows()
        # Polars wants an interval's unit inside the quotes.
        sql = re.sub(r"\b(interval\s+'\d+)'\s+(\w+)", r"\1 \2'", standard_quotes(sql), flags=re.IGNORECASE)
        return context.execute(sql).collect(engine="streaming").rows()

    return run


def datafusion(setup: Setup) -> Run:
    import datafusion

    context = datafusion.SessionContext()
    for name, path in setup["tables"].items():
        context.register_parquet(name, path)

    def run(sql: str) -> Any:
        table = context.sql(standard_quotes(sql)).to_arrow_table()
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    return run


ENGINES = {engine.__name__: engine for engine in (fulmen, spark, duckdb, polars, sail, datafusion)}


def to_json(value: object) -> float | str:
    # Some engines give a midnight timestamp where others give a date.
    return float(value) if isinstance(value, Decimal) else str(value).removesuffix(" 00:00:00")


def main() -> None:
    # Whatever an engine prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    os.environ["PYSPARK_PYTHON"] = sys.executable
    setup = json.loads(sys.stdin.readline())
    start = time.perf_counter()
    run = ENGINES[setup["engine"]](setup)
    run(WARM_UP)
    answers.write(json.dumps({"seconds": time.perf_counter() - start}) + "\n")
    for line in sys.stdin:
        sql = json.loads(line)
        try:
            if not sql:
                raise NotImplementedError("it has no such function")
            with tempfile.TemporaryDirectory() as scratch:
                setup["out"] = Path(scratch, "out")
                statements = sql.replace("$OUT", str(setup["out"])).split(";\n")
                start = time.perf_counter()
                rows = [run(statement) for statement in statements][-1]
                answer = {"seconds": time.perf_counter() - start, "rows": rows}
        except Exception as error:
            answer = {"error": str(error).strip().partition("\n")[0][:200] or repr(error)}
        answers.write(json.dumps(answer, default=to_json) + "\n")


if __name__ == "__main__":
    main()
