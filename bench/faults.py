"""Kills, pauses and cuts off executors while staged TPC-H queries run, and checks every answer against DuckDB's.

Three executors each have a network namespace, and all traffic uses TLS. Two clients ask queries back to back. Each
fault strikes an executor that has a task or holds output, and lasts until the queries that it struck have ended.
"""

import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from bench import network
from bench.__main__ import find_queries
from bench.cluster import STAGED, Cluster, Exam, tpch_parser, wait_until

EXECUTORS = ["a", "b", "c"]
CLIENTS = 2
# A split parts two executors from each other but not from the driver. A blip is a cut that heals within a second.
KINDS = ["kill", "pause", "cut", "split", "kill", "pause", "cut", "blip", "kill", "cut"]
# Gives each stage several tasks on each executor.
SMALL_TASKS = "spark.sql.files.maxPartitionBytes=8m"


class Client(threading.Thread):
    def __init__(self, cluster: Cluster, exam: Exam, seed: float) -> None:
        super().__init__(daemon=True)
        self.spark, self.exam, self.dice = cluster.session(STAGED, exam.tables), exam, random.Random(seed)
        self.answered, self.is_wanted = 0, True
        self.start()

    def run(self) -> None:
        while self.is_wanted:
            self.exam.ask(self.spark, self.dice.choice(list(self.exam.queries)))
            self.answered += 1

    def next_answer(self) -> Callable[[], bool]:
        """Tells whether the query that runs now has ended."""
        before = self.answered
        return lambda: self.answered > before


class Trial:
    def __init__(self, stack: ExitStack, conf: list[str], exam: Exam, seed: int) -> None:
        network.make_hub()
        self.dice = random.Random(seed)
        self.cluster = Cluster(stack, [SMALL_TASKS, *conf], network.HUB)
        self.hosts = {name: network.Host(stack, number) for number, name in enumerate(EXECUTORS)}
        for name, host in self.hosts.items():
            self.cluster.start_executor(name, host)
        self.clients = [Client(self.cluster, exam, self.dice.random()) for _ in range(CLIENTS)]

    @contextmanager
    def fault(self, kind: str, victim: str, other: str) -> Iterator[None]:
        process, host = self.cluster.executors[victim], self.hosts[victim]
        if kind == "kill":
            process.kill()
            yield
            self.cluster.start_executor(victim, host)
        elif kind == "pause":
            process.send_signal(signal.SIGSTOP)
            yield
            process.send_signal(signal.SIGCONT)
        elif kind == "split":
            host.set_isolated(True)
            self.hosts[other].set_isolated(True)
            yield
            host.set_isolated(False)
            self.hosts[other].set_isolated(False)
        else:
            host.set_cut(True)
            yield
            host.set_cut(False)

    def strike(self, kind: str) -> str:
        """Returns a line of the report, once the cluster is whole again."""
        victim, other = self.dice.sample(EXECUTORS, 2)
        time.sleep(self.dice.random())
        seconds = self.dice.uniform(0.2, 1)

        def is_in_use() -> bool:
            member = self.cluster.members().get(victim)
            return bool(member and member["running_tasks"] + member["shuffle_outputs"])

        wait_until(is_in_use, f"for executor {victim} to be given work")
        with self.fault(kind, victim, other):
            start, noticed = time.monotonic(), "-"
            struck = [client.next_answer() for client in self.clients]
            if kind in ("blip", "split"):
                time.sleep(seconds)
            else:
                wait_until(lambda: victim not in self.cluster.members(), f"for the driver to notice a {kind}")
                noticed = f"{time.monotonic() - start:.1f}"
            if kind != "blip":
                wait_for_answers(struck, kind)
        wait_for_answers(struck, kind)
        wait_until(lambda: sorted(self.cluster.members()) == EXECUTORS, f"for the cluster to be whole after a {kind}")
        return f"{kind:6} {victim:9} {noticed:>11} {time.monotonic() - start:13.1f}"

    def finish(self) -> None:
        for client in self.clients:
            client.is_wanted = False
        wait_until(lambda: not any(client.is_alive() for client in self.clients), "for the last queries")
        for client in self.clients:
            client.spark.stop()
        self.cluster.wait_until_clean()


def wait_for_answers(struck: list[Callable[[], bool]], kind: str) -> None:
    wait_until(lambda: all(has_ended() for has_ended in struck), f"for a query that a {kind} struck")


def main() -> int:
    parser = tpch_parser("faults", __doc__, scale=1)
    parser.add_argument("--faults", type=int, default=30, metavar="N", help="how many (default: %(default)s)")
    arguments = parser.parse_args()
    # They may have to be fetched, and the namespace has no way out.
    find_queries(arguments, "fulmen")
    network.enter_namespace()
    exam = Exam(arguments)
    with ExitStack() as stack:
        trial = Trial(stack, arguments.conf, exam, arguments.seed)
        kinds = [KINDS[number % len(KINDS)] for number in range(arguments.faults)]
        trial.dice.shuffle(kinds)
        print("    fault  executor  noticed (s) recovered (s)")
        for number, kind in enumerate(kinds, 1):
            print(f"{number:3} {trial.strike(kind)}", flush=True)
        trial.finish()
    return exam.conclude()


if __name__ == "__main__":
    sys.exit(main())
