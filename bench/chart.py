"""Draws the engines' total times as an SVG bar chart."""

from html import escape

from bench.report import Results

WIDTH, LABEL_WIDTH, VALUE_WIDTH, ROW_HEIGHT = 640, 130, 60, 26


def totals(results: Results) -> tuple[int, dict[str, float]]:
    """How many queries every engine finished, and each engine's seconds for those."""
    shared = [query for query in next(iter(results.values())) if not any(of[query].error for of in results.values())]
    return len(shared), {engine: sum(of[query].seconds for query in shared) for engine, of in results.items()}


def svg(title: str, results: Results) -> str:
    count, seconds = totals(results)
    scale = (WIDTH - LABEL_WIDTH - VALUE_WIDTH) / (max(seconds.values()) or 1)
    height = ROW_HEIGHT * (len(seconds) + 1) + 10
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="18" font-weight="bold">{escape(title)}: seconds for the {count} queries that all ran</text>',
    ]
    for row, (engine, total) in enumerate(sorted(seconds.items(), key=lambda item: item[1]), start=1):
        top, length = row * ROW_HEIGHT + 4, total * scale
        colour = "#d9730d" if engine.startswith("fulmen") else "#8a94a0"
        lines += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 14}" text-anchor="end">{escape(engine)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="19" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{top + 14}">{total:.1f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
