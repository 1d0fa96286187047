#!/usr/bin/env python3
"""Runs workrole, its peers and the bare store loops, interleaved, and prints medians, ranges and ratios.

Needs Linux; the peers' rows also need Node 20 and Debian's postgresql and redis-server. Keep TMPDIR on a real disk.
"""

import argparse
import hashlib
import os
import platform
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import programs
import report
import results
import servers
from programs import Command
from results import Measurement
from table import CASES, ONCE, ROWS, TABLES, Row

SMOKE = (
    "n=300 samples=2 seconds=1 backlog=300 delayed=300 finished=300 waiting=20 busy=5000 idle_works=10 plugins=2"
    " queues=10 groups=10 held=30 behind=300 schedules=30"
)
# Before the name of a case, for the program of --against.
OLD = "old "
# The longest case takes ten minutes.
LIMIT_SECONDS = 15 * 60


class CaseFailed(Exception):
    """The other cases can still be measured."""


def is_ours(name: str) -> bool:
    return CASES[name].startswith("workrole ")


def is_in_smoke(name: str) -> bool:
    """Our cases on SQLite. Made tiny, a long workflow is the same as a short one."""
    return CASES[name].startswith("workrole mode") and ", 10000 " not in name


def beside(old: Path, rows: list[Row]) -> list[Row]:
    """A row for each figure of ours that the older checkout measures in the same way, against that one's."""
    known = runpy.run_path(str(old / "bench/table.py"))["CASES"]
    paired = []
    for figure in dict.fromkeys(figure for row in rows for figure in row.figures):
        name, key = figure.split(":")
        if is_ours(name) and known.get(name) == CASES[name]:
            paired.append(Row(f"{name}: {key}", figure, OLD + figure))
    if not paired:
        raise SystemExit(f"{old} has none of these rows' cases")
    return paired


def shrink(words: list[str]) -> list[str]:
    small = dict(word.split("=") for word in SMOKE.split())
    given = dict(word.split("=") for word in words if "=" in word)
    shrunk = [f"{key}={small.get(key, value)}" for key, value in given.items()]
    return shrunk + SMOKE.split()[:3]


def output_of(command: Command) -> str:
    """Ends whatever the command leaves running, which would slow each later case."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            printed, _ = process.communicate(timeout=LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise CaseFailed(f"it had not ended after {LIMIT_SECONDS} seconds") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        raise CaseFailed(f"it exited with {process.returncode}")
    return printed


class Bench:
    """Gives each measurement a fresh process and a fresh store."""

    def __init__(self, stack: ExitStack, smoke: bool) -> None:
        self.stack, self.smoke = stack, smoke
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        self.postgres: str | None = None

    def measure(self, command: Command, case: str) -> dict[str, float]:
        words = case.split()[1:]
        if self.smoke:
            words = shrink(words)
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
            printed = output_of([*command, *words, store])
        figures = {name: float(value) for name, value in re.findall(r"^R (\S+) ([\d.]+)$", printed, re.MULTILINE)}
        if not figures:
            raise CaseFailed("it measured nothing")
        return figures


def remaining(names: list[str], rounds: int, made: list[Measurement]) -> list[str]:
    """The cases in their order. Every other round runs backwards, so that neither side of a row always comes first."""
    counts = Counter(measurement.case for measurement in made)
    once = [name for name in names if name.removeprefix(OLD) in ONCE]
    each = [name for name in names if name not in once]
    order = []
    for index in range(rounds):
        if index == 0:
            in_round = each + once
        else:
            in_round = each[::-1] if index % 2 else each
        order += [name for name in in_round if counts[name] <= index]
    return order


def this_machine() -> str:
    model = re.search(r"(?m)^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()} with {os.cpu_count()} cores"


def earlier(path: Path | None, build: str, machine: str) -> list[Measurement]:
    made = results.load(path) if path and path.exists() else []
    if any((measurement.build, measurement.machine) != (build, machine) for measurement in made):
        raise SystemExit(f"{path} has measurements of another build or machine; remove it, or give another file")
    return made


def read_options() -> argparse.Namespace:
    """Refuses before the builds what would fail only after the run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression that picks rows by title or table")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--results", type=Path, help="keep each measurement in this file, and skip those that it has")
    parser.add_argument("--built", type=Path, help="a folder with our programs, in place of a build")
    parser.add_argument("--prepare", action="store_true", help="only build and install what the rows need")
    parser.add_argument("--smoke", action="store_true", help="run only our own SQLite cases, tiny, from a debug build")
    parser.add_argument("--against", metavar="COMMIT_OR_FOLDER", help="compare with an older workrole, and no peer")
    options = parser.parse_args()
    try:
        pattern = re.compile(options.rows, re.IGNORECASE)
    except re.error as error:
        parser.error(f"{options.rows!r} is not a regular expression: {error}")
    options.rows = []
    for heading, rows in TABLES.items():
        options.rows += [row for row in rows if pattern.search(row.title) or pattern.search(heading)]
    if not options.rows:
        parser.error("\n  ".join([f"no title matches {pattern.pattern!r}; they are:", *(row.title for row in ROWS)]))
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; give 1 or more")
    if options.smoke and (options.results or options.against):
        parser.error("the figures of --smoke mean nothing; leave out --results and --against")
    if options.results and (options.results.is_dir() or not options.results.parent.is_dir()):
        parser.error(f"cannot write {options.results}; give --results a file in a folder that exists")
    folder = tempfile.gettempdir()
    if not options.smoke and subprocess.check_output(["stat", "-fc%T", folder], text=True).strip() == "tmpfs":
        parser.error(f"{folder} is in memory, where a sync costs nothing; set TMPDIR to a folder on a disk")
    return options


def command_of(name: str, built: Path, old: Path | None) -> Command:
    if old and name.startswith(OLD):
        return [old / "target/release/workrole-bench"]
    if is_ours(name):
        return [built / "workrole-bench"]
    return programs.peer(CASES[name].split()[0])


def main() -> None:
    options = read_options()
    # As an exception, it stops the servers on its way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    # An installed package has its bytecode, so no start should have to compile ours.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    old = programs.checkout(options.against) if options.against else None
    rows = beside(old, options.rows) if old else options.rows
    # In the order of the rows, so that what is compared runs close together.
    names = list(dict.fromkeys(name for row in rows for name in row.cases))
    if options.smoke:
        names = [name for name in names if is_in_smoke(name)]
    built = programs.ready_built(options.built) if options.built else programs.build(options.smoke)
    commands = {name: command_of(name, built, old) for name in names}
    if options.prepare:
        return

    build, machine = hashlib.sha256((built / "workrole").read_bytes()).hexdigest()[:12], this_machine()
    made = earlier(options.results, build, machine)
    order = remaining(names, 1 if options.smoke else options.rounds, made)
    failed = set()
    with ExitStack() as stack:
        bench = Bench(stack, options.smoke)
        for place, name in enumerate(order, 1):
            print(f"{place} of {len(order)}, {name}:", end=" ", file=sys.stderr, flush=True)
            began = time.monotonic()
            try:
                figures = bench.measure(commands[name], CASES[name.removeprefix(OLD)])
            except CaseFailed as error:
                print(f"failed, as {error}", file=sys.stderr)
                failed.add(name)
                continue
            print(*(f"{key}={report.number(value)}" for key, value in figures.items()), file=sys.stderr)
            made.append(Measurement(name, figures, round(time.monotonic() - began, 1), build, machine))
            if options.results:
                results.append(options.results, made[-1])

    if old:
        print(report.sections({f"Against {options.against}": rows}, results.figures(made)))
    elif not options.smoke:
        picked = {heading: [row for row in table if row in rows] for heading, table in TABLES.items()}
        print(report.sections(picked, results.figures(made)))
    if failed:
        raise SystemExit(f"these cases failed: {'; '.join(sorted(failed))}")


if __name__ == "__main__":
    main()
