"""Runs workflows of five empty steps through DBOS, in two processes, from the first start to the last end.

Each thread calls its workflows directly, so that no queue is polled and no result is waited for.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Barrier, Lock

from dbos import DBOS

ARGS = dict(word.split("=", 1) for word in sys.argv[1:] if "=" in word)
PROCESSES = 2
WORKFLOWS, THREADS = (int(ARGS[name]) // PROCESSES for name in ("n", "conc"))


@DBOS.step()
def nothing() -> None:
    pass


@DBOS.workflow()
def five_steps(n: int) -> int:
    for _ in range(5):
        nothing()
    return n


def work(place: int, migration: Lock, together: Barrier) -> None:
    with migration:
        DBOS(
            config={
                "name": "bench",
                "system_database_url": ARGS["url"].replace("postgres://", "postgresql://"),
                "sys_db_pool_size": int(ARGS["pool"]),
                "executor_id": str(place),
                "log_level": "ERROR",
            }
        )
        DBOS.launch()
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(five_steps, range(THREADS)))
        together.wait()
        assert list(threads.map(five_steps, range(WORKFLOWS))) == list(range(WORKFLOWS))
        together.wait()
    DBOS.destroy()


if __name__ == "__main__":
    migration, together = multiprocessing.Lock(), multiprocessing.Barrier(PROCESSES + 1, timeout=300)
    for place in range(PROCESSES):
        multiprocessing.Process(target=work, args=(place, migration, together)).start()
    together.wait()
    started = time.monotonic()
    together.wait()
    print("R rate", PROCESSES * WORKFLOWS / (time.monotonic() - started))
