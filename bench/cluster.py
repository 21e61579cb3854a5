"""What the trials of a cluster share: its processes, their use of the machine, and queries with known answers."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import engines, network, report
from bench.__main__ import BINARY, find_queries, find_tables
from bench.worker import to_json

# Whatever takes longer has hung.
PATIENCE_SECONDS = 120
STAGED = {"spark.fulmen.execution": "staged"}


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: waited {PATIENCE_SECONDS} s {what}")
        time.sleep(0.1)


@dataclass
class Usage:
    cpu_seconds: float
    megabytes: float
    open_files: int
    threads: int

    @staticmethod
    def of(pid: int) -> "Usage":
        process = Path(f"/proc/{pid}")
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        # Without the pages of the program, which are read in as more of it is used.
        resident, shared = map(int, (process / "statm").read_text().split()[1:3])
        megabytes = (resident - shared) * os.sysconf("SC_PAGE_SIZE") / 2**20
        return Usage(cpu_seconds, megabytes, len(os.listdir(process / "fd")), int(fields[17]))


class Cluster:
    """A driver and its one-core executors, with a token, TLS and mutual TLS. They end with `stack`."""

    def __init__(self, stack: ExitStack, conf: list[str], host: str = "127.0.0.1") -> None:
        self.stack, self.folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.certs = self.folder / "certs"
        subprocess.run([BINARY, "certs", self.certs, "--host", host], check=True, stdout=subprocess.DEVNULL)
        os.environ["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"] = str(self.certs / "ca.pem")
        self.options = [f"--certs={self.certs}", "--exit-with-stdin", *(f"--conf={pair}" for pair in conf)]
        warehouse = f"--conf=spark.sql.warehouse.dir={self.folder / 'warehouse'}"
        ports = ["--port=0", "--scheduler-port=0", "--console-port=0"]
        self.driver = self.start([], "driver", f"--host={host}", warehouse, *ports)
        self.scheduler = last_word(self.driver, "Executors register at ")
        self.url = f"{last_word(self.driver, 'Listening on ')};token={(self.certs / 'token').read_text()}"
        self.executors: dict[str, subprocess.Popen[str]] = {}

    def start(self, prefix: list[str], kind: str, *options: str) -> "subprocess.Popen[str]":
        command = [*prefix, f"{BINARY}-{kind}", *self.options, *options]
        return self.stack.enter_context(engines.process_group(command))

    def start_executor(self, name: str, host: network.Host | None = None) -> None:
        options = [f"--driver={self.scheduler}", f"--name={name}", "--cores=1", f"--work-dir={self.folder / 'work'}"]
        prefix, address = (host.prefix, host.address) if host else ([], "127.0.0.1")
        self.executors[name] = self.start(prefix, "executor", f"--host={address}", *options)
        # It then cannot warn of each executor that is killed at the end.
        self.stack.callback(self.driver.send_signal, signal.SIGSTOP)
        last_word(self.executors[name], "Joined as executor ")

    def members(self) -> dict[str, Any]:
        """What the driver knows of each executor, by name."""
        command = [str(BINARY), "executors", "list", "--json", f"--driver={self.scheduler}", f"--certs={self.certs}"]
        return {member["name"]: member for member in json.loads(subprocess.check_output(command))["executors"]}

    def wait_until_clean(self) -> None:
        def is_clean() -> bool:
            has_files = any(files for _, _, files in os.walk(self.folder / "work"))
            return not has_files and not any(member["running_tasks"] for member in self.members().values())

        wait_until(is_clean, "for the last tasks and shuffle files to go")

    def session(self, conf: dict[str, str], tables: dict[str, str] | None = None) -> Any:
        """One that does not hide a failed call by repeating it."""
        from pyspark.sql.connect.session import SparkSession

        spark = SparkSession(self.url)
        spark.client.set_retry_policies([])
        for key, value in conf.items():
            spark.conf.set(key, value)
        for name, path in (tables or {}).items():
            spark.read.parquet(path).createOrReplaceTempView(name)
        return spark


def last_word(process: "subprocess.Popen[str]", start: str) -> str:
    """Of the next line of output with that start."""
    assert process.stdout
    words = (line.split()[-1] for line in process.stdout if line.startswith(start))
    return next(words, "") or sys.exit(f"a server ended before it printed {start!r}")


def tpch_parser(name: str, description: str | None, scale: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"scripts/bench {name}", description=description)
    add = parser.add_argument
    add("--scale", type=float, default=scale, help="the scale factor of the data to make (default: %(default)s)")
    add("--data", type=Path, metavar="DIR", help="the tables, made if missing (default: under data/)")
    add("--queries", type=Path, metavar="DIR", help="a folder of .sql files (default: DuckDB's, fetched from PyPI)")
    add("--only", nargs="+", metavar="QUERY", help="the names of the queries to run, such as q1 q6")
    add("--seed", type=int, default=1, help="decides every random choice (default: %(default)s)")
    add("--conf", action="append", default=[], metavar="KEY=VALUE", help="passed to the driver and the executors")
    parser.set_defaults(suite="tpch")
    return parser


class Exam:
    """Queries, DuckDB's answers to them, and what has gone wrong so far."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.queries, self.tables = find_queries(arguments, "fulmen"), find_tables(arguments)
        setup = {"engine": "duckdb", "tables": self.tables}
        self.answers = dict(engines.run_queries(sys.executable, setup, self.queries, 1, PATIENCE_SECONDS))
        if errors := [f"{name}: {answer.error}" for name, answer in self.answers.items() if answer.error]:
            sys.exit(f"DuckDB has no answer to {errors[0]}")
        self.seconds: list[float] = []
        self.problems: list[str] = []

    def ask(self, spark: Any, name: str) -> None:
        start = time.monotonic()
        try:
            rows = json.loads(json.dumps(spark.sql(self.queries[name]).collect(), default=to_json))
            if not report.same_rows(rows, self.answers[name].rows):
                self.problems.append(f"{name}: the answer differs from DuckDB's")
        except Exception as error:
            self.problems.append(f"{name}: {str(error).strip()[:300]}")
        self.seconds.append(time.monotonic() - start)

    def conclude(self) -> int:
        """Returns the exit status."""
        for problem in self.problems:
            print(f"FAILED: {problem}")
        count, longest = len(self.seconds), max(self.seconds, default=0)
        print(f"{count} queries, {len(self.problems)} problems; the longest took {longest:.1f} s.")
        return int(bool(self.problems) or not count)
