"""Measures the processor time that a task, a shuffle block and an idle executor cost, over mutual TLS.

Each figure is the difference between two runs over the same rows, so that the work on the rows cancels out.
"""

import argparse
import re
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

from bench.cluster import STAGED, Cluster, Usage

RUNS = 3
ROWS_PER_BLOCK = 8
# What the planner takes a row of `range` to weigh.
ROW_BYTES = 8
SCAN = "SELECT sum(id) FROM range({})"
SHUFFLE = "SELECT count(*) FROM (SELECT DISTINCT xxhash64(id) FROM range({}))"


@dataclass
class Run:
    # Of each stage.
    tasks: list[int]
    # Processor seconds of the driver and of all executors.
    seconds: list[float]


def processor_seconds(cluster: Cluster) -> list[float]:
    executors = sum(Usage.of(process.pid).cpu_seconds for process in cluster.executors.values())
    return [Usage.of(cluster.driver.pid).cpu_seconds, executors]


def spent_since(cluster: Cluster, before: list[float]) -> list[float]:
    return [now - then for now, then in zip(processor_seconds(cluster), before, strict=True)]


def run(cluster: Cluster, query: str, rows: int, map_tasks: int, partitions: int) -> Run:
    conf = {
        "spark.sql.files.maxPartitionBytes": str(rows * ROW_BYTES // map_tasks),
        "spark.sql.shuffle.partitions": str(partitions),
        "spark.sql.adaptive.coalescePartitions.enabled": "false",
    }
    spark = cluster.session(STAGED | conf)
    plan = spark.sql(f"EXPLAIN ANALYZE {query.format(rows)}").collect()[0][0]
    stages = sorted((int(stage), int(tasks)) for stage, tasks in re.findall(r"Stage (\d+): (\d+) task", plan))
    before = processor_seconds(cluster)
    for _ in range(RUNS):
        spark.sql(query.format(rows)).collect()
    seconds = [spent / RUNS for spent in spent_since(cluster, before)]
    spark.stop()
    return Run([tasks for _, tasks in stages], seconds)


def show(unit: str, count: int, seconds: list[float]) -> None:
    print(f"{unit:26}{count:9}", *(f"{each * 1e6:14.1f}" for each in seconds), flush=True)


def task_cost(cluster: Cluster, tasks: int) -> list[float]:
    few, many = (run(cluster, SCAN, tasks * 100, count, 1) for count in (2, tasks))
    more = sum(many.tasks) - sum(few.tasks)
    cost = [(high - low) / more for high, low in zip(many.seconds, few.seconds, strict=True)]
    show("task", more, cost)
    return cost


def block_cost(cluster: Cluster, width: int, per_task: list[float]) -> None:
    few, many = (run(cluster, SHUFFLE, width * width * ROWS_PER_BLOCK, width, count) for count in (2, width))
    blocks = many.tasks[0] * many.tasks[1] - few.tasks[0] * few.tasks[1]
    tasks = sum(many.tasks) - sum(few.tasks)
    figures = zip(many.seconds, few.seconds, per_task, strict=True)
    show("block", blocks, [(high - low - tasks * task) / blocks for high, low, task in figures])


def idle_cost(cluster: Cluster, count: int, seconds: float) -> None:
    def rest() -> list[float]:
        before = processor_seconds(cluster)
        time.sleep(seconds)
        return spent_since(cluster, before)

    low, before = rest(), Usage.of(cluster.driver.pid)
    for number in range(count):
        cluster.start_executor(f"idle {number}")
    high, after = rest(), Usage.of(cluster.driver.pid)
    show("second of an idle executor", count, [(h - lo) / count / seconds for h, lo in zip(high, low, strict=True)])
    kilobytes, files = (after.megabytes - before.megabytes) * 1024, after.open_files - before.open_files
    print(f"The driver holds {kilobytes / count:.0f} KB and {files / count:.1f} open files for an idle executor.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench costs", description=__doc__)
    add = parser.add_argument
    add("--tasks", type=int, default=4000, metavar="N", help="of the scan (default: %(default)s)")
    add("--width", type=int, default=100, metavar="N", help="tasks on each side of the shuffle (default: %(default)s)")
    add("--idle", type=int, default=50, metavar="N", help="executors to add at the end (default: %(default)s)")
    add("--seconds", type=float, default=10, help="for how long to watch them (default: %(default)s)")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        cluster = Cluster(stack, [])
        for name in "ab":
            cluster.start_executor(name)
        print(f"{'processor time for each':26}{'counted':>9} {'driver (us)':>14} {'executors (us)':>14}")
        block_cost(cluster, arguments.width, task_cost(cluster, arguments.tasks))
        idle_cost(cluster, arguments.idle, arguments.seconds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
