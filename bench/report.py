#!/usr/bin/env python3
"""Prints the tables of docs/benchmarks.md from a results file of run.py, or writes them into the manual."""

import argparse
import math
import re
import sys
from html import escape
from pathlib import Path
from statistics import median

import results
from results import Figures
from table import README, ROWS, TABLES, Row

ROOT = Path(__file__).resolve().parent.parent


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def spread(values: list[float]) -> str:
    return number(median(values)) + (f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else "")


def is_measured(row: Row, figures: Figures) -> bool:
    return all(figure in figures for figure in row.figures)


def sides(row: Row, figures: Figures) -> list[list[float]]:
    """Our values, and theirs if there are any. The machine drifts, so only rounds that both have run count."""
    rounds = min(len(figures[figure]) for figure in row.figures)
    return [figures[figure][:rounds] for figure in row.figures]


def ratio(row: Row, figures: Figures) -> float:
    ours, theirs = map(median, sides(row, figures))
    return ours / theirs if theirs else math.nan


def line(row: Row, figures: Figures) -> str:
    if not row.theirs:
        return f"| {row.title} | {spread(figures[row.ours])} | | |"
    ours, theirs = sides(row, figures)
    compared = f"{median(ours) - median(theirs):+.2f} ms" if row.is_difference else f"{ratio(row, figures):.2f}"
    return f"| {row.title} | {spread(ours)} | {spread(theirs)} | {compared} |"


def table(rows: list[Row], figures: Figures) -> str:
    lines = [line(row, figures) for row in rows]
    return "\n".join(["| Workload | workrole | Compared with | Ratio |", "|---|--:|--:|--:|", *lines])


def sections(tables: dict[str, list[Row]], figures: Figures) -> str:
    """Each table under its heading, less the rows that have not been measured."""
    parts = []
    for heading, rows in tables.items():
        if measured := [row for row in rows if is_measured(row, figures)]:
            parts.append(f"### {heading}\n\n{table(measured, figures)}")
    return "\n\n".join(parts)


def chart(rows: list[Row], figures: Figures) -> str:
    """Our advantage in each row, on a log scale, so that twice and half are equally far from level."""
    level, height = 520, 26 * len(rows) + 40
    parts = [f'<rect width="800" height="{height}" fill="#fff"/>']
    for index, row in enumerate(rows):
        advantage = ratio(row, figures) if row.is_rate else 1 / ratio(row, figures)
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


def summary(figures: Figures) -> str:
    """The README's figures, rounded."""
    by_title = {row.title: row for row in ROWS}
    lines = ["| Workload | Per second | Against the strongest peer |", "|---|--:|---|"]
    for title, name, peer in README:
        row = by_title[title]
        rate = median(sides(row, figures)[0])
        rounded = round(rate, -3 if rate >= 10_000 else -2)
        lines.append(f"| {name} | {rounded:,.0f} | {ratio(row, figures):.1f} times {peer} |")
    memory, sqlite, postgres = (
        median(figures[name]) for name in ("sqlite pickup:rss", "sqlite pickup:p50", "pg pickup:p50")
    )
    idle = f"An idle host takes {memory:.0f} MB."
    pickup = f"A new job starts in {sqlite:.1f} ms on SQLite and {postgres:.1f} ms on PostgreSQL."
    return "\n".join([*lines, "", f"{idle} {pickup}"])


def conditions(measurements: list[results.Measurement], figures: Figures) -> str:
    rounds = max(map(len, figures.values()))
    text = f"Measured on {measurements[0].machine}, which also ran the servers. "
    if rounds == 1:
        return text + "Each figure is of one round."
    return text + f"Each figure is the median of up to {rounds} rounds, with the range; one without a range ran once."


def fill(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before = page.read_text(encoding="utf-8")
    after, count = re.subn(f"(?s){start}.*?{end}", lambda _: f"{start}\n\n{text}\n\n{end}", before)
    if count != 1:
        raise SystemExit(f"{page} must have one {start} with its {end}")
    page.write_text(after, encoding="utf-8")


def write(measurements: list[results.Measurement], figures: Figures) -> None:
    (_, first), *others = TABLES.items()
    if lacking := [row.title for row in first if not is_measured(row, figures)]:
        raise SystemExit("\n  ".join(["nothing was written, since the README and the chart need these:", *lacking]))
    page = ROOT / "docs/benchmarks.md"
    fill(page, "first table", table(first, figures))
    fill(page, "conditions", conditions(measurements, figures))
    fill(page, "other tables", sections(dict(others), figures))
    fill(ROOT / "README.md", "figures", summary(figures))
    page.with_suffix(".svg").write_text(chart(first, figures), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that run.py was given as --results")
    parser.add_argument(
        "--write", action="store_true", help="replace the figures of the page, its chart and the README"
    )
    options = parser.parse_args()
    if not options.results.is_file():
        parser.error(f"there is no file {options.results}")
    measurements = results.load(options.results)
    figures = results.figures(measurements)
    if options.write:
        write(measurements, figures)
    else:
        print(sections(TABLES, figures))
    if left_out := [row.title for row in ROWS if not is_measured(row, figures)]:
        print("Left out, since they have not been measured:", *left_out, sep="\n  ", file=sys.stderr)


if __name__ == "__main__":
    main()
