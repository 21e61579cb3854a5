"""Holds the times of one of Fulmen's interfaces against the goals."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import geometric_mean

from bench.engines import Result
from bench.report import Results

# No case may take more than this factor of the peer's time, plus these seconds.
BOUNDS = {"spark": (1, 0.0), "sail": (1, 0.0), "duckdb": (2, 0.03)}
GROWTH_MARGIN = 1.2


def with_starts(by_scale: dict[float, Results], starts: dict[str, float]) -> dict[float, Results]:
    def started(column: str, cases: dict[str, Result]) -> dict[str, Result]:
        return {case: replace(result, seconds=result.seconds + starts.get(column, 0)) for case, result in cases.items()}

    return {scale: {name: started(name, results[name]) for name in results} for scale, results in by_scale.items()}


def pairs(results: Results, column: str, others: Results, other: str) -> dict[str, tuple[float, float]]:
    both = ((case, own, others[other][case]) for case, own in results[column].items())
    return {case: (own.seconds, theirs.seconds) for case, own, theirs in both if not (own.error or theirs.error)}


def misses(by_scale: dict[float, Results], column: str) -> Iterator[tuple[float, str]]:
    """Each with the factor by which it misses."""
    for scale, results in by_scale.items():
        for peer in BOUNDS.keys() & results.keys():
            factor, slack = BOUNDS[peer]
            for case, (own, theirs) in pairs(results, column, results, peer).items():
                yield own / (factor * theirs + slack), f"{case} at {scale:g}: {own:.3f} s, {peer} {theirs:.3f} s"
    for small, large in pairwise(sorted(by_scale)):
        for case, (before, after) in pairs(by_scale[small], column, by_scale[large], column).items():
            growth, allowed = after / before, large / small * GROWTH_MARGIN
            yield growth / allowed, f"{case}: {growth:.1f}x the time for {large / small:g}x the input"


def assess(by_scale: dict[float, Results], column: str) -> Iterator[str]:
    for scale, results in by_scale.items():
        for peer in ("duckdb", "polars", "sail", "spark"):
            if peer in results and (shared := pairs(results, column, results, peer)):
                mean = geometric_mean(own / theirs for own, theirs in shared.values())
                yield f"* at {scale:g}, the geometric mean of {len(shared)} cases is {mean:.2f}x {peer}'s"
    yield from (f"* MISSED {text}" for factor, text in sorted(misses(by_scale, column), reverse=True) if factor > 1)
