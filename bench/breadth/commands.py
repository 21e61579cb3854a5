"""Runs a case as a command and as a Dataproc batch. Both times include starting the engine and listing the files."""

import csv
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench import engines
from bench.engines import Result
from bench.files import literal
from bench.report import Rows

Run = Callable[[str], Rows]


def value_of(cell: str) -> float | str | None:
    with suppress(ValueError):
        return float(cell)
    return None if cell in ("", "NULL") else cell


@contextmanager
def through_cli(binary: Path, folder: Path) -> Iterator[Run]:
    def run(script: str) -> Rows:
        command: list[str | Path] = [binary, "sql", "--tables", folder, "--format=csv", "-e", script]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [list(map(value_of, row)) for row in csv.reader(done.stdout.splitlines()[1:])]

    yield run


@contextmanager
def through_batch(binary: Path, folder: Path) -> Iterator[Run]:
    from bench import dataproc

    tables = {name: literal(Path(path), "fulmen") for name, path in engines.tables_in(folder).items()}

    def run(script: str) -> Rows:
        views = (f"CREATE TEMP VIEW {name} USING parquet OPTIONS (path {path});" for name, path in tables.items())
        lines = client.run_batch("\n".join([*views, script])).splitlines()
        grid = [line.strip("|").split("|") for line in lines if line.startswith("|")]
        return [[value_of(cell.strip()) for cell in row] for row in grid[1:]]

    with dataproc.control_plane(binary) as client:
        yield run


RUNNERS = {"cli": through_cli, "batch": through_batch}


def fastest(run: Run, script: str, runs: int) -> Result:
    def once() -> Result:
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            rows = run(script.replace("$OUT", f"{scratch}/out"))
            return Result(time.perf_counter() - start, rows)

    try:
        return min((once() for _ in range(runs)), key=lambda result: result.seconds)
    except RuntimeError as error:
        return Result(error=str(error).strip().partition("\n")[0][:200])
