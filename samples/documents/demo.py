"""Starts everything, with a new database and a new key. `run` calls this."""

import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import servers


@contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def main() -> None:
    workrole, port = os.environ["WORKROLE_BIN"], os.environ.get("PORT", "8000")
    with servers.postgres() as url, servers.embeddings_api() as api:
        os.environ.update(DATABASE_URL=url, EMBEDDINGS_URL=api, STORE_KEY=secrets.token_hex(32))
        with psycopg.connect(url) as db:
            db.execute(Path("schema.sql").read_bytes())
        subprocess.run([workrole, "store", "upgrade", "--create"], check=True, stdout=subprocess.DEVNULL)
        print(f"The database is {url}", flush=True)

        with running("uvicorn", "web:api", "--port", port, "--no-access-log", "--timeout-graceful-shutdown", "1"):
            while True:
                with running(workrole, "run", "--log-level", "warn") as host:
                    print(f"The host is process {host.pid}", flush=True)
                    # Start a killed host again, as systemd would.
                    if host.wait() != -signal.SIGKILL:
                        sys.exit(host.returncode)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        main()
