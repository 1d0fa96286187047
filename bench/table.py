"""What is measured, and what each figure is compared with."""

from typing import NamedTuple

SLOTS = "conc=500"

# A case is a program and its arguments. `pg` and `redis` ask for a fresh database on that server.
CASES: dict[str, str] = {
    "sqlite drain": f"workrole mode=drain {SLOTS}",
    "sqlite drain, in-process": f"workrole mode=drain {SLOTS} isolation=none",
    "sqlite drain, 8 slots": "workrole mode=drain",
    "sqlite bulk": "workrole mode=bulk",
    "sqlite single": "workrole mode=single",
    "sqlite single, 64 callers": "workrole mode=single callers=64",
    "sqlite pickup": "workrole mode=latency",
    "sqlite pickup, embedded": "workrole mode=latency embedded=true",
    "sqlite pickup, busy": f"workrole mode=latency busy=100000 {SLOTS}",
    "sqlite pickup, busy, 8 slots": "workrole mode=latency busy=100000",
    "sqlite pickup, workflows": "workrole mode=latency waiting=100000",
    "sqlite replies": f"workrole mode=rpc {SLOTS}",
    "sqlite replies, naive": f"workrole mode=rpc poll=1 {SLOTS}",
    "sqlite backlog": f"workrole mode=drain backlog=5000000 {SLOTS}",
    "sqlite delayed": f"workrole mode=drain delayed=1000000 {SLOTS}",
    "sqlite finished": f"workrole mode=drain finished=1000000 {SLOTS}",
    "sqlite priorities": f"workrole mode=drain prios=10 {SLOTS}",
    "sqlite drain, warm": f"workrole mode=drain warm=true n=200000 {SLOTS}",
    "sqlite idle works": f"workrole mode=drain warm=true n=200000 idle_works=1000 {SLOTS}",
    "sqlite steady": f"workrole mode=steady keep=10s {SLOTS}",
    "idle": "workrole mode=idle plugins=10",
    "pg drain": f"workrole pg mode=drain {SLOTS}",
    "pg drain, 8 hosts": f"workrole pg mode=drain hosts=8 {SLOTS}",
    "pg pickup": "workrole pg mode=latency",
    "pg replies": f"workrole pg mode=rpc {SLOTS}",
    "bare sqlite drain": "bare store=sqlite sync=FULL mode=drain batch=100",
    "bare sqlite single": "bare store=sqlite sync=FULL mode=single",
    "bare pg drain": "bare pg store=pg mode=drain batch=100",
    "effectum drain": "effectum mode=drain conc=100",
    "effectum bulk": "effectum mode=bulk conc=100",
    "effectum pickup": "effectum mode=latency conc=100",
    "graphile drain": "graphile pg mode=drain conc=24 lq=1000 queues=2",
    "graphile pickup": "graphile pg mode=latency conc=24 lq=1000 queues=2",
    "bullmq replies": "bullmq redis",
}

# These take long, so they run once, after the rounds.
ONCE = {"sqlite steady"}


class Row(NamedTuple):
    """`ours` and `theirs` are a case and one of its figures. With no `theirs`, the goal bounds the figure itself."""

    title: str
    ours: str
    theirs: str | None
    goal: float
    at_most: bool = False
    is_difference: bool = False


ROWS: list[Row] = [
    Row("SQLite drain, against effectum", "sqlite drain:rate", "effectum drain:rate", 2),
    Row("SQLite drain, against the bare loop at batch 100", "sqlite drain:rate", "bare sqlite drain:rate", 0.25),
    Row(
        "SQLite drain with 8 slots, against the bare loop", "sqlite drain, 8 slots:rate", "bare sqlite drain:rate", 0.25
    ),
    Row("Isolated drain, against in-process", "sqlite drain:rate", "sqlite drain, in-process:rate", 0.6),
    Row("SQLite bulk enqueue, against effectum", "sqlite bulk:rate", "effectum bulk:rate", 1.2),
    Row("One enqueue at a time, against the bare loop", "sqlite single:rate", "bare sqlite single:rate", 0.7),
    Row(
        "Enqueues of 64 callers, against the bare loop", "sqlite single, 64 callers:rate", "bare sqlite single:rate", 10
    ),
    Row("PostgreSQL drain, against graphile_worker", "pg drain:rate", "graphile drain:rate", 1.2),
    Row("PostgreSQL drain, against the bare loop at batch 100", "pg drain:rate", "bare pg drain:rate", 0.5),
    Row("PostgreSQL drain, eight hosts against one", "pg drain, 8 hosts:rate", "pg drain:rate", 0.7),
    Row("SQLite replies, against BullMQ", "sqlite replies:rate", "bullmq replies:rate", 6),
    Row("SQLite replies, against polling", "sqlite replies:rate", "sqlite replies, naive:rate", 13),
    Row("PostgreSQL replies, against BullMQ", "pg replies:rate", "bullmq replies:rate", 3),
    Row("PostgreSQL pickup p50 ms, against graphile_worker", "pg pickup:p50", "graphile pickup:p50", 1, True),
    Row("PostgreSQL pickup p99 ms, against graphile_worker", "pg pickup:p99", "graphile pickup:p99", 1, True),
    Row(
        "SQLite pickup p50 ms, embedded, against effectum",
        "sqlite pickup, embedded:p50",
        "effectum pickup:p50",
        2,
        True,
    ),
    Row("SQLite pickup p50 ms, against graphile_worker", "sqlite pickup:p50", "graphile pickup:p50", 2, True),
    Row("Drain with a backlog of 5 million", "sqlite backlog:rate", "sqlite drain:rate", 0.8),
    Row("Drain with a million delayed", "sqlite delayed:rate", "sqlite drain:rate", 0.8),
    Row("Drain with a million finished", "sqlite finished:rate", "sqlite drain:rate", 0.8),
    Row("Drain with ten job priorities", "sqlite priorities:rate", "sqlite drain:rate", 0.8),
    Row("Drain with 1,000 idle works", "sqlite idle works:rate", "sqlite drain, warm:rate", 0.8),
    Row("Ten steady minutes, last rate against first", "sqlite steady:last_rate", "sqlite steady:first_rate", 0.8),
    Row("Ten steady minutes, host MB", "sqlite steady:last_rss", "sqlite steady:first_rss", 1.2, True),
    Row("Ten steady minutes, store MB", "sqlite steady:last_store", "sqlite steady:first_store", 1.2, True),
    Row("Ten steady minutes, WAL MB", "sqlite steady:last_wal", "sqlite steady:first_wal", 1.2, True),
    Row("Pickup p50 ms with 100,000 waiting workflows", "sqlite pickup, workflows:p50", "sqlite pickup:p50", 1.2, True),
    Row("Host MB with 100,000 waiting workflows", "sqlite pickup, workflows:rss", "sqlite pickup:rss", 1.2, True),
    Row(
        "Urgent job's p99 ms with 8 slots, against idle",
        "sqlite pickup, busy, 8 slots:p99",
        "sqlite pickup:p99",
        10,
        True,
        True,
    ),
    Row(
        "Urgent job's p99 ms with 500 slots, against idle",
        "sqlite pickup, busy:p99",
        "sqlite pickup:p99",
        10,
        True,
        True,
    ),
    Row("Peak host MB with a backlog of 5 million", "sqlite backlog:rss", None, 50, True),
    Row("Idle host MB", "sqlite pickup:rss", None, 15, True),
    Row("Idle % of a core, with ten plugins", "idle:cpu", None, 1, True),
]
