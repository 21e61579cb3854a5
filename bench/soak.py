"""Keeps many clients asking TPC-H queries of one driver and two executors, and looks for errors and growth.

Each client takes a new session every few queries, in a random mode, local or staged. Answers are checked against
DuckDB's. Each process is sampled all along, and the last fifth of the run is compared with the second.
"""

import random
import statistics
import sys
import threading
import time
from contextlib import ExitStack

from bench.__main__ import OTHER_MODES
from bench.cluster import Cluster, Exam, Usage, tpch_parser, wait_until

PERIODS = 5
SAMPLES_PER_PERIOD = 60
QUERIES_PER_SESSION = 10
# After five minutes, this is long enough for idle threads to end and for freed memory to go back to the system.
REST_SHARE = 0.28
# By how much each figure may rise, as a share and then a number: what is running at the time moves them this much.
ALLOWED_RISE = {"megabytes": (0.1, 16), "open_files": (0.1, 8), "threads": (0.1, 8)}


def keep_asking(cluster: Cluster, exam: Exam, dice: random.Random, done: threading.Event) -> None:
    modes = [{}, *(dict([pair.split("=")]) for pair in OTHER_MODES.values())]
    try:
        while not done.is_set():
            conf = dice.choice(modes) | {"spark.fulmen.execution": dice.choice(["local", "staged"])}
            spark = cluster.session(conf, exam.tables)
            for name in dice.sample(list(exam.queries), min(QUERIES_PER_SESSION, len(exam.queries))):
                if not done.is_set():
                    exam.ask(spark, name)
            spark.client.release_session()
            spark.client.close()
    except Exception as error:
        exam.problems.append(f"a session: {error}")


def sample(pids: dict[str, int], seconds: float) -> dict[tuple[str, str], float]:
    """The median of each process's figures over that time."""
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        samples.append({name: vars(Usage.of(pid)) for name, pid in pids.items()})
        time.sleep(seconds / SAMPLES_PER_PERIOD)
    keys = [(name, figure) for name in pids for figure in ALLOWED_RISE]
    return {(name, figure): statistics.median(each[name][figure] for each in samples) for name, figure in keys}


def main() -> int:
    parser = tpch_parser("soak", __doc__, scale=0.1)
    parser.add_argument("--clients", type=int, default=32, metavar="N", help="how many (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=300, help="for how long (default: %(default)s)")
    arguments = parser.parse_args()
    exam, done = Exam(arguments), threading.Event()
    with ExitStack() as stack:
        cluster = Cluster(stack, arguments.conf)
        for name in ("executor 1", "executor 2"):
            cluster.start_executor(name)
        pids = {"driver": cluster.driver.pid} | {name: process.pid for name, process in cluster.executors.items()}
        dice = [random.Random(f"{arguments.seed} {number}") for number in range(arguments.clients)]
        clients = [threading.Thread(target=keep_asking, args=(cluster, exam, own, done), daemon=True) for own in dice]
        for client in clients:
            client.start()
        wait_until(lambda: len(exam.seconds) > len(clients) or exam.problems, "for the first answers")
        periods = []
        for number in range(1, PERIODS + 1):
            periods.append(sample(pids, arguments.seconds / PERIODS))
            print(f"{number}/{PERIODS}: {len(exam.seconds)} queries, {len(exam.problems)} problems", file=sys.stderr)
        done.set()
        wait_until(lambda: not any(client.is_alive() for client in clients), "for the last queries")
        cluster.wait_until_clean()
        time.sleep(arguments.seconds * REST_SHARE)
        at_rest = sample(pids, 1)
        if {member["id"] for member in cluster.members().values()} != {"1", "2"}:
            exam.problems.append("an executor was lost")

    print(f"{'median in each fifth':24}", *(f"{number:7}" for number in range(1, PERIODS + 1)), "at rest")
    for key in at_rest:
        (name, figure), values = key, [period[key] for period in periods]
        print(f"{name:12}{figure:12}", *(f"{value:7.0f}" for value in [*values, at_rest[key]]))
        share, number = ALLOWED_RISE[figure]
        if values[-1] > values[1] * (1 + share) + number:
            exam.problems.append(f"the {figure} of the {name} rose from {values[1]:.0f} to {values[-1]:.0f}")
    return exam.conclude()


if __name__ == "__main__":
    sys.exit(main())
