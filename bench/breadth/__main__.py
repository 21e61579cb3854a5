"""Times everyday work on a web shop's logs through each of Fulmen's interfaces, beside the installed peers.

It checks every answer against a peer's, and lists the cases that miss a goal, worst first. The table of logs has five
million rows for each unit of scale.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import engines, report
from bench.__main__ import BINARY, ROOT
from bench.breadth import commands, data, goals, sql
from bench.engines import Result

INTERFACES = ["sql", "frames", "staged", "cli", "batch"]
PEERS = ["spark", "duckdb", "polars", "sail"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench breadth", description=__doc__)
    add = parser.add_argument
    add("--scales", type=float, nargs="+", default=[0.1, 1], metavar="SCALE", help="(default: 0.1 1)")
    add("--data", type=Path, default=ROOT / "data", metavar="DIR", help="where to keep the tables (default: data/)")
    add("--only", nargs="+", choices=sql.CASES, default=list(sql.CASES), metavar="CASE", help="the cases to run")
    add("--through", nargs="+", choices=INTERFACES, default=INTERFACES, help="staged is SQL on two executors")
    add("--runs", type=int, choices=range(1, 100), metavar="N", default=1, help="report the fastest of N runs")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="when to give up on a case (default: 60)")
    add("--peers", nargs="*", type=engines.peer_argument, metavar="NAME[=PYTHON]", help="(default: all in this Python)")
    return parser.parse_args()


def setup_of(column: str, folder: Path) -> dict[str, Any]:
    engine = "fulmen" if column in INTERFACES else column
    suite = "frames" if column in ("frames", "polars") else "sql"
    return {"engine": engine, "suite": suite, "tables": engines.tables_in(folder)}


def measure(column: str, python: str, folder: Path, arguments: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    setup = setup_of(column, folder)
    texts = sql.queries_for(setup["engine"])
    cases = {name: name if setup["suite"] == "frames" else texts[name] for name in arguments.only}
    with contextlib.ExitStack() as stack:
        if column in commands.RUNNERS:
            run = stack.enter_context(commands.RUNNERS[column](BINARY, folder))
            yield from ((name, commands.fastest(run, text, arguments.runs)) for name, text in cases.items())
            return
        if column in INTERFACES:
            options = ["--executors=2", "--conf=spark.fulmen.execution=staged"] if column == "staged" else []
            setup["url"] = stack.enter_context(engines.fulmen_server(BINARY, options))
        yield from engines.run_queries(python, setup, cases, arguments.runs, arguments.timeout)


def measure_in_turn(pythons: dict[str, str], folder: Path, arguments: argparse.Namespace) -> report.Results:
    """All engines run a case before any runs the next, so that a change in the host's speed meets them alike."""
    columns = [measure(column, python, folder, arguments) for column, python in pythons.items()]
    by_case = list(zip(*columns, strict=True))
    return {column: dict(results) for column, results in zip(pythons, zip(*by_case, strict=True), strict=True)}


def main() -> int:
    arguments = parse_arguments()
    installed = ((peer, sys.executable) for peer in PEERS if engines.is_installed(peer, sys.executable))
    peers = dict(installed if arguments.peers is None else arguments.peers)
    by_scale: dict[float, report.Results] = {}
    starts: dict[str, float] = {}
    is_wrong = False
    for scale in arguments.scales:
        folder = (arguments.data / f"breadth-{scale:g}").resolve()
        data.make(BINARY, folder, scale)
        print(f"Running at scale {scale:g}", file=sys.stderr)
        pythons = dict.fromkeys(arguments.through, sys.executable) | peers
        # Engines keep their catalogs in the working folder.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            results = by_scale[scale] = measure_in_turn(pythons, folder, arguments)
            if not starts and commands.RUNNERS.keys() & arguments.through:
                starts = {peer: engines.start_seconds(python, setup_of(peer, folder)) for peer, python in peers.items()}
        problems = report.problems(results, [peer for peer in engines.PEERS if peer in peers])
        print(f"\nScale {scale:g}\n\n{report.table(results, problems)}\n", flush=True)
        for (column, case), problem in problems.items():
            print(f"* {column} {case}: {problem}")
        is_wrong |= any(column in INTERFACES for column, _ in problems)
    for column in arguments.through:
        print(f"\nGoals, through {column}", *goals.assess(by_scale, column), sep="\n")
        if column in commands.RUNNERS:
            added = ", ".join(f"{peer} {seconds:.3f} s" for peer, seconds in starts.items())
            print(f"\nGoals, through {column}, if the peers must start too ({added})")
            print(*goals.assess(goals.with_starts(by_scale, starts), column), sep="\n")
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
