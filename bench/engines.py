"""Starts each engine's processes, and gives up on a query that takes too long."""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

WORKER = Path(__file__).with_name("worker.py")
START_SECONDS = 180

# The module that shows each peer to be installed, in the order of trust in their answers. Of the two PySpark
# packages, only the one that holds Spark itself has `pyspark.core`.
PEERS = {
    "spark": "pyspark.core",
    "duckdb": "duckdb",
    "polars": "polars",
    "sail": "pysail",
    "datafusion": "datafusion",
}


@dataclass
class Result:
    seconds: float = 0.0
    rows: list[list[Any]] = field(default_factory=list)
    error: str | None = None


def is_installed(peer: str, python: str) -> bool:
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({PEERS[peer]!r}))"
    return subprocess.run([python, "-c", probe], capture_output=True, check=False).returncode == 0


def peer_argument(text: str) -> tuple[str, str]:
    name, _, python = text.partition("=")
    if name not in PEERS:
        raise argparse.ArgumentTypeError(f"the peers are {', '.join(PEERS)}")
    python = python or sys.executable
    if not Path(python).exists() or not is_installed(name, python):
        raise argparse.ArgumentTypeError(f"{name} is not installed for {python}")
    return name, python


def tables_in(folder: Path) -> dict[str, str]:
    # Reading every file first spares the first engine a cold page cache.
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as stream:
            while stream.read(1 << 24):
                pass
    return {path.stem: str(path.resolve()) for path in folder.glob("[!._]*")}


@contextmanager
def process_group(command: list[str]) -> Iterator["subprocess.Popen[str]"]:
    """A process that is killed on exit with all that it started, such as a JVM."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def fulmen_server(binary: Path, options: list[str]) -> Iterator[str]:
    """Gives the URL of a fresh server. It cancels a query soon after its worker is killed."""
    options = ["--conf", "spark.connect.execute.manager.detachedTimeout=1s", *options]
    with process_group([str(binary), "serve", "--port", "0", *options]) as server:
        assert server.stdout
        urls = (line.split()[-1] for line in server.stdout if line.startswith("Listening on "))
        yield next(urls, "") or sys.exit("fulmen serve did not start")


def exchange(worker: "subprocess.Popen[str]", request: object, seconds: float) -> Result:
    assert worker.stdin and worker.stdout
    print(json.dumps(request), file=worker.stdin, flush=True)
    if not select.select([worker.stdout], [], [], seconds)[0]:
        raise ChildProcessError(f"no answer in {seconds:g} s")
    if not (line := worker.stdout.readline()):
        raise ChildProcessError("the engine's process died")
    return Result(**json.loads(line))


def start_seconds(python: str, setup: dict[str, Any]) -> float:
    """How long a running Python takes to load a peer and list the tables, as the faster of two tries."""

    def once() -> float:
        with process_group([python, str(WORKER)]) as worker:
            return exchange(worker, setup, START_SECONDS).seconds

    return min(once(), once())


def run_queries(
    python: str, setup: dict[str, Any], queries: dict[str, str], runs: int, timeout: float
) -> Iterator[tuple[str, Result]]:
    """Gives the fastest of `runs` runs of each query. A worker that hangs or dies is replaced."""
    waiting = dict(queries)
    while waiting:
        with process_group([python, str(WORKER)]) as worker:
            try:
                exchange(worker, setup, START_SECONDS)
            except ChildProcessError as error:
                yield from ((name, Result(error=f"did not start: {error}")) for name in waiting)
                return
            for name in list(waiting):
                sql = waiting.pop(name)
                try:
                    results = [exchange(worker, sql, timeout) for _ in range(runs)]
                except ChildProcessError as error:
                    yield name, Result(error=str(error))
                    break
                # A failed run has no seconds, so it is the one reported.
                yield name, min(results, key=lambda result: result.seconds)
