"""The priority sample on two Azure queues: a message on `urgent` overtakes the backlog of `routine`.

    python on_azure.py FOLDER

FOLDER holds the built `workrole`, the sample's drop-in and that of `azure-queue`. The queues are those of Azurite on this
machine, unless AZURE_STORAGE_CONNECTION_STRING names another account. It needs `pip install azure-storage-queue`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from azure.storage.queue import QueueServiceClient

BACKLOG = 20
NAP = "400"  # How long each job sleeps, in milliseconds.


def wait_for_jobs(workrole: Path, folder: Path, host: subprocess.Popen[bytes], count: int) -> list[str]:
    """Gives the queues of the jobs that are done, in the order of their ends."""
    while host.poll() is None:
        listed = subprocess.run(
            [workrole, "jobs", "list", "--state", "done", "--json"], cwd=folder, capture_output=True, check=False
        )
        jobs = json.loads(listed.stdout or "[]")
        if len(jobs) >= count:
            return [job["queue"].upper() for job in sorted(jobs, key=lambda job: job["finished_at"])]
        time.sleep(0.2)
    sys.exit("The host has ended.")


def main(built: Path, cleanup: ExitStack) -> None:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    shutil.copy(Path(__file__).with_name("azure.toml"), folder / "workrole.toml")
    (folder / "plugins").mkdir()
    prefix, suffix = {"win32": ("", ".dll"), "darwin": ("lib", ".dylib")}.get(sys.platform, ("lib", ".so"))
    for library in ["priority_works", "workrole_azure_queue"]:
        shutil.copy(built / f"{prefix}{library}{suffix}", folder / "plugins")

    account = os.environ.setdefault("AZURE_STORAGE_CONNECTION_STRING", "UseDevelopmentStorage=true")
    service = QueueServiceClient.from_connection_string(account)
    routine = service.create_queue("routine")
    cleanup.callback(routine.delete_queue)
    urgent = service.create_queue("urgent")
    cleanup.callback(urgent.delete_queue)

    print(f"Sending {BACKLOG} messages to `routine`, which feeds B.", flush=True)
    for _ in range(BACKLOG):
        routine.send_message(NAP)
    workrole = built / "workrole"
    host = cleanup.enter_context(subprocess.Popen([workrole, "run"], cwd=folder))
    cleanup.callback(host.terminate)

    wait_for_jobs(workrole, folder, host, 1)
    print("The Bs have begun. Sending one message to `urgent`, which feeds A.", flush=True)
    urgent.send_message(NAP)
    order = wait_for_jobs(workrole, folder, host, BACKLOG + 1)
    print(f"{len(order)} jobs ran in this order: {' '.join(order)}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with ExitStack() as cleanup:
        main(Path(sys.argv[1]).resolve(), cleanup)
