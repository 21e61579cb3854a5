"""Makes the data, runs Fulmen and the installed peers one after another, checks the answers and prints the times.

The suites tpch and tpcds are derived from TPC-H and TPC-DS, and not comparable with official TPC results. The suite
functions times each family of built-in functions, files each format, and pyspark Python functions and the client, on
ten million rows for each unit of scale. `scripts/bench breadth --help` describes the breadth benchmark.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench import chart, engines, files, functions, queries, report, workloads

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("FULMEN_BIN_DIR", ROOT / "target" / "release")) / "fulmen"
# The suites over the table of events, and the peers that can run them.
OWN_SUITES = {"functions": ["spark", "duckdb"], "files": ["spark", "duckdb"], "pyspark": ["spark", "sail"]}
OTHER_MODES = {
    "lightning": "spark.dataproc.lightningEngine.runtime=default",
    "standard": "spark.dataproc.engine=default",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("suite", choices=["tpch", "tpcds", *OWN_SUITES])
    add("--scale", type=float, default=1, help="the scale factor of the data to make (default: 1)")
    add("--data", type=Path, metavar="DIR", help="the tables, made if missing (default: under data/)")
    add("--queries", type=Path, metavar="DIR", help="a folder of .sql files (default: DuckDB's, fetched from PyPI)")
    add("--only", nargs="+", metavar="QUERY", help="the names of the queries to run, such as q1 q6")
    add("--runs", type=int, choices=range(1, 100), metavar="N", default=1, help="report the fastest of N runs")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="when to give up on a query (default: 600)")
    add("--executors", type=int, default=0, metavar="N", help="passed to fulmen serve")
    add("--conf", action="append", default=[], metavar="KEY=VALUE", help="passed to fulmen serve")
    add("--modes", nargs="+", choices=OTHER_MODES, default=[], help="modes to time besides the native one")
    add("--chart", type=Path, metavar="FILE", help="where to write the totals as an SVG chart")
    add(
        "--peers",
        nargs="*",
        type=engines.peer_argument,
        metavar="NAME[=PYTHON]",
        help=f"any of {', '.join(engines.PEERS)}, each with the interpreter that has it (default: all in this one)",
    )
    return parser.parse_args()


def data_folder(arguments: argparse.Namespace) -> Path:
    data = "events" if arguments.suite in OWN_SUITES else arguments.suite
    return Path(arguments.data or ROOT / "data" / f"{data}-{arguments.scale:g}").resolve()


def find_queries(arguments: argparse.Namespace, engine: str) -> dict[str, str]:
    if arguments.suite == "functions":
        found = functions.queries_for(engine)
    elif arguments.suite == "files":
        found = files.queries_for(engine, data_folder(arguments))
    elif arguments.suite == "pyspark":
        found = {name: name for name in workloads.WORKLOADS}
    else:
        folder = arguments.queries or ROOT / "data" / f"{arguments.suite}-queries"
        if not arguments.queries and not folder.exists():
            queries.fetch(arguments.suite, folder)
        found = queries.from_folder(folder) or sys.exit(f"{folder} has no .sql files")
    if unknown := set(arguments.only or []) - set(found):
        sys.exit(f"the suite lacks {', '.join(sorted(unknown))}")
    return {name: found[name] for name in arguments.only or found}


def find_tables(arguments: argparse.Namespace) -> dict[str, str]:
    folder = data_folder(arguments)

    def fulmen(*command: str) -> None:
        subprocess.run([BINARY, *command], check=True, stdout=subprocess.DEVNULL)

    if arguments.suite in OWN_SUITES and not (folder / "events").exists():
        target = files.literal(folder / "events", "fulmen")
        fulmen(
            "sql", "-e", f"INSERT OVERWRITE DIRECTORY {target} USING parquet {functions.events_sql(arguments.scale)}"
        )
    elif not any(folder.glob("[!.]*")):
        fulmen("datagen", arguments.suite, f"--scale={arguments.scale}", f"--out={folder}")
    if arguments.suite == "files":
        fulmen("sql", f"--tables={folder}", "-e", files.inputs_sql(folder))
    return engines.tables_in(folder)


def main() -> int:
    arguments = parse_arguments()
    able = OWN_SUITES.get(arguments.suite, engines.PEERS)
    installed = ((peer, sys.executable) for peer in able if engines.is_installed(peer, sys.executable))
    peers = dict(installed if arguments.peers is None else arguments.peers)
    chosen, tables = find_queries(arguments, "fulmen"), find_tables(arguments)
    results: report.Results = {}

    def measure(column: str, python: str, **setup: Any) -> None:
        setup |= {"tables": tables, "suite": arguments.suite}
        own = find_queries(arguments, setup["engine"])
        results[column] = {}
        for name, result in engines.run_queries(python, setup, own, arguments.runs, arguments.timeout):
            results[column][name] = result
            print(column, name, result.error or f"{result.seconds:.3f} s", file=sys.stderr)

    options = [
        f"--executors={arguments.executors}",
        f"--conf=spark.pyspark.python={sys.executable}",
        *(f"--conf={pair}" for pair in arguments.conf),
    ]
    modes = {f"fulmen {mode}": [*options, f"--conf={OTHER_MODES[mode]}"] for mode in arguments.modes}
    for column, server_options in ({"fulmen": options} | modes).items():
        with engines.fulmen_server(BINARY, server_options) as url:
            measure(column, sys.executable, engine="fulmen", url=url)
    for peer, python in peers.items():
        measure(peer, python, engine=peer)
    if arguments.chart:
        arguments.chart.write_text(chart.svg(f"{arguments.suite} at scale {arguments.scale:g}", results))

    problems = report.problems(results, [peer for peer in engines.PEERS if peer in peers])
    print(report.table(results, problems), end="\n\n")
    for (engine, query), problem in problems.items():
        print(f"* {engine} {query}: {problem}")
    checked = sum(any(not results[peer][query].error for peer in peers) for query in chosen)
    print(f"Fulmen's answers to {checked} of {len(chosen)} queries had a peer's to be checked against.")
    return int(any(engine.startswith("fulmen") for engine, _ in problems))


if __name__ == "__main__":
    sys.exit(main())
