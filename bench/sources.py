#!/usr/bin/env python3
"""Runs each source and its broker's own Python client on the same backlog, interleaved, and prints their rates.

The client only receives and acknowledges. workrole also commits a job for each message, and runs it.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import report
from results import Figures
from table import Row

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
# Azurite and moto slow down as a queue grows.
BACKLOGS = {"azure": 1500, "sqs": 500, "amqp": 50_000}
TITLES = {
    "azure": "`azure-queue` on Azurite, against azure-storage-queue",
    "sqs": "`sqs` on moto, against boto3",
    "amqp": "`amqp` on RabbitMQ, against pika",
}
QUEUE = "bench0-noop"


class Broker(subprocess.Popen[str]):
    """It ends as its input is closed."""

    def __init__(self, kind: str) -> None:
        command = [str(ROOT / "target/brokers/python/bin/python"), str(ROOT / "tests/tests/sources/brokers.py"), kind]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(self, method: str, **arguments: object) -> Any:
        assert self.stdin and self.stdout
        print(json.dumps([method, arguments]), file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())


def time_client(broker: Broker, queue: str, count: int) -> float:
    began = time.monotonic()
    broker.call("drain", queue=queue, count=count)
    return time.monotonic() - began


def has_sources(built: Path) -> bool:
    with tempfile.TemporaryDirectory() as empty:
        return b"azure-queue" in subprocess.check_output([built / "workrole", "plugins"], cwd=empty)


def time_workrole(broker: Broker, queue: str, count: int, built: Path, folder: Path) -> float:
    """From the start of the host's process, until every job is done and the broker's queue is empty."""
    source = broker.call("source", queue=queue)
    (folder / "plugins").mkdir()
    shutil.copy(built / "libbench_plugin.so", folder / "plugins")
    # Beside a program that does not have the source linked in.
    if (library := built / f"libworkrole_{source['uses'].replace('-', '_')}.so").exists() and not has_sources(built):
        shutil.copy(library, folder / "plugins")
    settings = source["settings"] | {"queue": QUEUE, "format": "json"}
    lines = ["concurrency = 500", "[work.source]", f'uses = "{source["uses"]}"', "[work.source.settings]"]
    lines += [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    (folder / "workrole.toml").write_text("\n".join(lines))
    variables = source["variables"] | {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(folder)}

    def done() -> int:
        command = [str(built / "workrole"), "status", "--json"]
        status = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=False).stdout
        return sum(one["done"] for one in json.loads(status)["queues"]) if status else 0

    began = time.monotonic()
    with subprocess.Popen([built / "workrole", "run", "--log-level", "warn"], cwd=folder, env=variables) as host:
        try:
            while done() < count or broker.call("depth", queue=queue):
                if host.poll() is not None or time.monotonic() - began > 300:
                    raise RuntimeError("the host did not take the backlog")
                time.sleep(0.1)
            return time.monotonic() - began
        finally:
            host.terminate()


def build() -> Path:
    subprocess.run([ROOT / "scripts/install-brokers"], check=True)
    cargo = ["cargo", "build", "--locked", "--release", "--target-dir", str(TARGET)]
    packages = ["-p", "workrole", "-p", "bench-plugin", "--features", "workrole/sources"]
    subprocess.run([*cargo, *packages], cwd=ROOT, check=True)
    return TARGET / "release"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(BACKLOGS), help="one broker")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--built", type=Path, help="a folder with the program and the libraries, in place of a build")
    args = parser.parse_args()
    built = args.built.resolve() if args.built else build()
    kinds = [args.only] if args.only else list(BACKLOGS)

    figures: Figures = defaultdict(list)
    for kind in kinds:
        count = BACKLOGS[kind]
        messages = [{"body": json.dumps({"n": n, "msg": "hello world"})} for n in range(count)]
        with Broker(kind) as broker:
            for round_number in range(args.rounds):
                for side in ["workrole", "client"][:: -1 if round_number % 2 else 1]:
                    queue = f"{side}-{round_number}"
                    broker.call("create", queue=queue)
                    broker.call("send", queue=queue, messages=messages)
                    with tempfile.TemporaryDirectory() as folder:
                        if side == "client":
                            seconds = time_client(broker, queue, count)
                        else:
                            seconds = time_workrole(broker, queue, count, built, Path(folder))
                    figures[f"{kind} {side}"].append(count / seconds)
    print(report.table([Row(TITLES[kind], f"{kind} workrole", f"{kind} client") for kind in kinds], figures))


if __name__ == "__main__":
    main()
