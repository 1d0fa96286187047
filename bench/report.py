"""Turns the measured figures into a table and a chart."""

import math
from html import escape
from statistics import median

from table import CASES, Row

Figures = dict[str, list[float]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def spread(values: list[float]) -> str:
    return number(median(values)) + (f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else "")


def score(row: Row, figures: Figures) -> float:
    if row.theirs and row.is_difference:
        return median(figures[row.ours]) - median(figures[row.theirs])
    return median(figures[row.ours]) / (median(figures[row.theirs]) if row.theirs else 1)


def is_met(row: Row, figures: Figures) -> bool:
    return score(row, figures) <= row.goal if row.at_most else score(row, figures) >= row.goal


def table(rows: list[Row], figures: Figures) -> str:
    lines = ["| Workload | workrole | Compared with | Ratio | Goal |", "|---|--:|--:|--:|---|"]
    for row in rows:
        sign = "+" if row.is_difference else ""
        theirs, ratio = (spread(figures[row.theirs]), f"{score(row, figures):{sign}.2f}") if row.theirs else ("", "")
        goal = f"{'≤' if row.at_most else '≥'} {row.goal:{sign}g}{'' if is_met(row, figures) else ', **missed**'}"
        lines.append(f"| {row.title} | {spread(figures[row.ours])} | {theirs} | {ratio} | {goal} |")
    return "\n".join(lines)


def chart(rows: list[Row], figures: Figures) -> str:
    """Our advantage over each peer or bare loop, on a log scale, so that twice and half are equally far from level."""
    rows = [row for row in rows if row.theirs and not CASES[row.theirs.split(":")[0]].startswith("workrole")]
    level, height = 520, 26 * len(rows) + 40
    parts = [f'<rect width="800" height="{height}" fill="#fff"/>']
    for index, row in enumerate(rows):
        advantage = 1 / score(row, figures) if row.at_most else score(row, figures)
        length, y = 45 * math.log2(advantage), 26 * index + 12
        colour = "#2563eb" if advantage >= 1 else "#c2410c"
        parts += [
            f'<text x="10" y="{y + 13}">{escape(row.title)}</text>',
            f'<rect x="{level + min(length, 0):.0f}" y="{y}" width="{abs(length):.0f}" height="17" fill="{colour}"/>',
            f'<text x="{level + max(length, 0) + 6:.0f}" y="{y + 13}">{advantage:.2f}×</text>',
        ]
    parts.append(f'<path d="M{level} 6V{height - 26}" stroke="#333"/>')
    parts.append(f'<text x="{level}" y="{height - 10}" text-anchor="middle">slower · level · faster</text>')
    body = "\n".join(parts)
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {height}" font-family="sans-serif" font-size="13">\n{body}\n</svg>\n'
