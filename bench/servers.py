"""Private PostgreSQL and Redis servers on loopback, started when a case first needs them."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def postgres(folder: Path) -> Iterator[str]:
    """Stock settings, so every commit is synced."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
    data, port = folder / "postgres", free_port()
    data.mkdir(mode=0o700)
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    if user:
        shutil.chown(data, user)

    def run(program: str, *args: str) -> None:
        subprocess.run(
            [programs / program, "-D", data, *args], user=user, cwd=data, check=True, stdout=subprocess.DEVNULL
        )

    run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C")
    run(
        "pg_ctl",
        "-w",
        "-l",
        "log",
        "-o",
        f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''",
        "start",
    )
    try:
        yield f"postgres://postgres@127.0.0.1:{port}"
    finally:
        run("pg_ctl", "-m", "immediate", "stop")


@contextmanager
def database(server: str) -> Iterator[str]:
    """Dropped at once, or its vacuum would run beside the next case."""

    def run(command: str) -> None:
        subprocess.run(["psql", "-Xq", f"{server}/postgres", "-c", command, "-c", "checkpoint"], check=True)

    run("create database bench")
    try:
        yield f"{server}/bench"
    finally:
        run("drop database bench with (force)")


@contextmanager
def redis(folder: Path) -> Iterator[str]:
    """Its log is synced once a second, so it can lose that much."""
    port, log = free_port(), folder / "redis.log"
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync everysec".split()
    with subprocess.Popen(["redis-server", *options, "--save", "", "--dir", folder, "--logfile", log]) as server:
        try:
            while not (log.exists() and "Ready to accept" in log.read_text()):
                if server.poll() is not None:
                    raise SystemExit("redis-server did not start")
                time.sleep(0.05)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()
