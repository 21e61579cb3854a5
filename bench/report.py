"""Compares the engines' answers, and lays out their times."""

import math
from typing import Any

from bench.engines import Result

Rows = list[list[Any]]
Results = dict[str, dict[str, Result]]

# Spark rounds a decimal quotient to as few as six places, where other engines cut it off or give a double.
ABSOLUTE_TOLERANCE = 1.5e-6
RELATIVE_TOLERANCE = 1e-9


def is_number(value: object) -> bool:
    return isinstance(value, int | float)


def same_value(left: Any, right: Any) -> bool:
    if is_number(left) and is_number(right):
        both_nan = math.isnan(left) and math.isnan(right)
        return both_nan or math.isclose(left, right, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
    return bool(left == right)


def same_rows(left: Rows, right: Rows) -> bool:
    """Order is ignored, because engines may break the ties of an ORDER BY differently."""

    def key(row: list[Any]) -> tuple[list[str], list[float]]:
        texts = ["" if is_number(value) else repr(value) for value in row]
        return texts, [round(value, 3) for value in row if is_number(value)]

    pairs = zip(sorted(left, key=key), sorted(right, key=key), strict=False)
    return len(left) == len(right) and all(len(a) == len(b) and all(map(same_value, a, b)) for a, b in pairs)


def problems(results: Results, judges: list[str]) -> dict[tuple[str, str], str]:
    """By engine and query: its error, or that it differs from the first of `judges` that finished the query."""
    found = {}
    for engine, queries in results.items():
        for query, result in queries.items():
            judge = next((judge for judge in judges if not results[judge][query].error), engine)
            if result.error:
                found[engine, query] = result.error
            elif not same_rows(result.rows, results[judge][query].rows):
                found[engine, query] = f"the answer differs from {judge}'s"
    return found


def table(results: Results, found: dict[tuple[str, str], str]) -> str:
    """Markdown. The first engine is the one with which the others are compared."""
    own = next(iter(results.values()))

    def cell(engine: str, query: str) -> str:
        result = results[engine][query]
        return "failed" if result.error else f"{result.seconds:.3f}" + "*" * ((engine, query) in found)

    def finished(times: dict[str, Result]) -> list[str]:
        return [query for query in own if not times[query].error]

    def total(times: dict[str, Result], queries: list[str]) -> float:
        return sum(times[query].seconds for query in queries)

    def ratio(times: dict[str, Result]) -> str:
        shared = [query for query in finished(times) if not own[query].error]
        return f"{total(times, shared) / total(own, shared):.2f}x" if shared else "-"

    lines = [["seconds", *results]]
    lines += [[query, *(cell(engine, query) for engine in results)] for query in own]
    lines.append(["queries finished", *(str(len(finished(times))) for times in results.values())])
    lines.append(["their total", *(f"{total(times, finished(times)):.3f}" for times in results.values())])
    lines.append(["relative, on shared queries", *map(ratio, results.values())])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (width - 1) + ":" for width in widths])
    return "\n".join("| " + " | ".join(map(str.rjust, line, widths)) + " |" for line in lines)
