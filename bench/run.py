#!/usr/bin/env python3
"""Runs workrole, its peers and the bare store loops, interleaved, and prints medians, ranges and ratios.

Needs Linux; the peers' rows also need Node 20 and Debian's postgresql and redis-server. Keep TMPDIR on a real disk.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import report
import servers
from table import CASES, ONCE, ROWS

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "workrole-bench"
SMOKE = "n=300 samples=2 seconds=1 backlog=300 delayed=300 finished=300 waiting=20 busy=5000 idle_works=10 plugins=2"


@cache
def build(program: str, smoke: bool) -> list[str | Path]:
    if program == "workrole":
        packages = (
            ["--workspace"] if smoke else ["--release", "-p", "workrole", "-p", "workrole-bench", "-p", "bench-plugin"]
        )
        subprocess.run(["cargo", "build", "--locked", *packages], cwd=HERE.parent, check=True)
        return [TARGET / ("debug" if smoke else "release") / "workrole-bench"]
    if program == "bullmq":
        folder = shutil.copytree(HERE / "peers/bullmq", CACHE / "bullmq", dirs_exist_ok=True)
        subprocess.run(["npm", "ci", "--no-audit", "--no-fund"], cwd=folder, check=True, stdout=sys.stderr)
        return ["node", folder / "replies.js"]
    subprocess.run(
        ["cargo", "build", "--locked", "--release", "--target-dir", CACHE], cwd=HERE / "peers" / program, check=True
    )
    return [CACHE / "release" / program]


class Bench:
    """Gives each measurement a fresh process and a fresh store."""

    def __init__(self, stack: ExitStack, smoke: bool) -> None:
        self.stack, self.smoke = stack, smoke
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.postgres: str | None = None

    def measure(self, case: str) -> dict[str, float]:
        program, *words = case.split()
        if self.smoke:
            small = dict(word.split("=") for word in SMOKE.split())
            words = [
                f"{key}={small.get(key, value)}" for key, _, value in (word.partition("=") for word in words) if value
            ]
            words += SMOKE.split()[:3]
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
            store = f"path={folder}/store.db"
            if "pg" in words:
                self.postgres = self.postgres or self.stack.enter_context(servers.postgres(self.folder))
                store = f"url={stack.enter_context(servers.database(self.postgres))}"
            elif "redis" in words:
                store = f"url={stack.enter_context(servers.redis(folder))}"
            if not self.smoke:
                os.sync()  # What the last case wrote must not slow this one's commits.
            printed = subprocess.check_output([*build(program, self.smoke), *words, store], text=True)
        return {name: float(value) for name, value in re.findall(r"^R (\S+) ([\d.]+)$", printed, re.MULTILINE)}


def order(names: list[str], rounds: int) -> list[str]:
    """Every other round runs backwards, so that neither side of a row always comes first."""
    each = [name for name in names if name not in ONCE]
    return [name for turn in range(rounds) for name in each[:: (-1) ** turn]] + [name for name in names if name in ONCE]


def read_options() -> argparse.Namespace:
    """Refuses before the builds what would fail only after the run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that picks rows by title")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument("--smoke", action="store_true", help="run only our own SQLite cases, tiny, from a debug build")
    options = parser.parse_args()
    try:
        pattern = re.compile(options.rows, re.IGNORECASE)
    except re.error as error:
        parser.error(f"{options.rows!r} is not a regular expression: {error}")
    options.rows = [row for row in ROWS if pattern.search(row.title)]
    if not options.rows:
        parser.error("\n  ".join([f"no title matches {pattern.pattern!r}; they are:", *(row.title for row in ROWS)]))
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; give 1 or more")
    if options.chart and (options.chart.is_dir() or not options.chart.parent.is_dir()):
        parser.error(f"cannot write {options.chart}; give --chart a file in a folder that exists")
    folder = tempfile.gettempdir()
    if not options.smoke and subprocess.check_output(["stat", "-fc%T", folder], text=True).strip() == "tmpfs":
        parser.error(f"{folder} is in memory, where a sync costs nothing; set TMPDIR to a folder on a disk")
    return options


def main() -> None:
    options = read_options()
    rows = options.rows
    # In the order of the rows, so that what is compared runs close together.
    wanted = [figure.split(":")[0] for row in rows for figure in (row.ours, row.theirs) if figure]
    cases = {name: CASES[name] for name in wanted}
    if options.smoke:
        cases = {name: case for name, case in cases.items() if case.startswith("workrole mode")}
    for case in cases.values():
        build(case.split()[0], options.smoke)
    figures: report.Figures = defaultdict(list)
    with ExitStack() as stack:
        bench = Bench(stack, options.smoke)
        for name in order(list(cases), 1 if options.smoke else options.rounds):
            if name in ONCE and not options.smoke:
                print(f"{name} takes ten minutes", file=sys.stderr)
            measured = bench.measure(cases[name])
            print(f"{name}:", *(f"{key}={report.number(value)}" for key, value in measured.items()), file=sys.stderr)
            if not measured:
                raise SystemExit(f"{name} measured nothing")
            for key, value in measured.items():
                figures[f"{name}:{key}"].append(value)
    if not options.smoke:
        print(report.table(rows, figures))
    if options.chart:
        options.chart.write_text(report.chart(rows, figures), encoding="utf-8")


if __name__ == "__main__":
    main()
