"""The measurements of a run, kept in a file as they are made, so that an interrupted run can go on."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

# Each round's value, by case and figure, as in `pg pickup:p50`.
Figures = dict[str, list[float]]


class Measurement(NamedTuple):
    case: str
    figures: dict[str, float]
    seconds: float
    # The checksum of the program, and the processor that it ran on. Figures that differ in these make no ratio.
    build: str
    machine: str


def load(path: Path) -> list[Measurement]:
    measurements = []
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        try:
            measurements.append(Measurement(**json.loads(line)))
        except (TypeError, ValueError):
            raise SystemExit(f"line {number} of {path} is not a measurement; remove it, or give another file") from None
    return measurements


def append(path: Path, measurement: Measurement) -> None:
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(measurement._asdict()), file=file)


def figures(measurements: list[Measurement]) -> Figures:
    found = defaultdict(list)
    for measurement in measurements:
        for name, value in measurement.figures.items():
            found[f"{measurement.case}:{name}"].append(value)
    return dict(found)
