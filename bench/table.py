"""What is measured, and what each figure is compared with."""

from collections.abc import Iterator
from typing import NamedTuple

SLOTS = "conc=500"
FAR = "away=20 warm=true n=20000"
STORES = {"sqlite": "SQLite", "pg": "PostgreSQL"}
LANGUAGES = {"Rust": "", "Python": "language=python", "TypeScript": "language=typescript"}
WAITS = ("steps", "calls", "signals")

# What is measured on each store.
ON_BOTH = {
    "drain": f"mode=drain {SLOTS}",
    "failures": f"mode=drain work=fail log=error {SLOTS}",
    "follow-ups": f"mode=drain work=follow {SLOTS}",
    "priorities": f"mode=drain prios=10 {SLOTS}",
    "1 KB": f"mode=drain bytes=1000 {SLOTS}",
    "encrypted": f"mode=drain encrypted=true {SLOTS}",
    "rate": f"mode=drain rate=100000000/h {SLOTS}",
    "backlog": f"mode=drain backlog=5000000 {SLOTS}",
    "delayed": f"mode=drain delayed=1000000 {SLOTS}",
    "finished": f"mode=drain finished=1000000 {SLOTS}",
    "steady": f"mode=steady keep=10s {SLOTS}",
    "groups": f"mode=drain groups=1000 {SLOTS}",
    "groups, backlog": f"mode=drain groups=1000 backlog=300000 {SLOTS}",
    "limited groups": f"mode=drain groups=1000 group_concurrency=2 {SLOTS}",
    "ordered groups": f"mode=drain groups=1000 ordered=true {SLOTS}",
    "held groups": f"mode=drain groups=1000 ordered=true held=100000 {SLOTS}",
    "4 hosts": f"mode=drain hosts=4 n=100000 {SLOTS}",
    "batch": f"mode=drain hosts=4 n=100000 batch=true {SLOTS}",
    "pickup of a group": "mode=latency behind=0",
    "pickup behind a group": "mode=latency behind=1000000",
    "pickup, schedules": "mode=latency schedules=100000",
    "10 ms runs": "mode=drain work=api warm=true n=3000",
    "10 ms chunks": "mode=drain work=chunks warm=true n=192000",
    "500 queues": "mode=queues queues=500 n=20000",
    "5,000 queues": "mode=queues queues=5000 n=20000",
}

# A case is a program and its arguments. `pg` and `redis` ask for a fresh database on that server.
CASES: dict[str, str] = {
    **{f"sqlite {name}": f"workrole {words}" for name, words in ON_BOTH.items()},
    **{f"pg {name}": f"workrole pg {words}" for name, words in ON_BOTH.items()},
    "sqlite drain, in-process": f"workrole mode=drain {SLOTS} isolation=none",
    "sqlite drain, 8 slots": "workrole mode=drain",
    "python drain": f"workrole mode=drain language=python processes=2 {SLOTS}",
    "typescript drain": f"workrole mode=drain language=typescript {SLOTS}",
    "sqlite bulk": "workrole mode=bulk",
    "sqlite single": "workrole mode=single",
    "python single": "workrole mode=package-single client=python",
    "typescript single": "workrole mode=package-single client=typescript",
    "sqlite single, 64 callers": "workrole mode=single callers=64",
    "sqlite pickup": "workrole mode=latency",
    "sqlite pickup, embedded": "workrole mode=latency embedded=true",
    "sqlite pickup, busy": f"workrole mode=latency busy=100000 {SLOTS}",
    "sqlite pickup, busy, 8 slots": "workrole mode=latency busy=100000",
    "sqlite pickup, workflows": "workrole mode=latency waiting=100000",
    "sqlite follower": "workrole mode=follow",
    "sqlite replies": f"workrole mode=rpc {SLOTS}",
    "sqlite drain, warm": f"workrole mode=drain warm=true n=200000 {SLOTS}",
    "sqlite idle works": f"workrole mode=drain warm=true n=200000 idle_works=1000 {SLOTS}",
    "idle": "workrole mode=idle plugins=10",
    "pg drain, 8 hosts": f"workrole pg mode=drain warm=true n=500000 hosts=8 {SLOTS}",
    "pg drain, 1 host": f"workrole pg mode=drain warm=true n=500000 {SLOTS}",
    "pg life": f"workrole pg mode=life keep=100ms {SLOTS}",
    "pg drain, far": f"workrole pg mode=drain {FAR} {SLOTS}",
    "pg failures, far": f"workrole pg mode=drain work=fail log=error {FAR} {SLOTS}",
    "pg follow-ups, far": f"workrole pg mode=drain work=follow {FAR} {SLOTS}",
    "pg old snapshot": f"workrole pg mode=snapshot {SLOTS}",
    "pg pickup": "workrole pg mode=latency",
    "pg follower": "workrole pg mode=follow",
    "pg replies": f"workrole pg mode=rpc {SLOTS}",
    "bare sqlite drain": "bare store=sqlite sync=FULL mode=drain batch=100",
    "bare sqlite single": "bare store=sqlite sync=FULL mode=single",
    "bare sqlite commit": "bare store=sqlite sync=FULL mode=latency",
    "bare pg drain": "bare pg store=pg mode=drain batch=100",
    "effectum drain": "effectum mode=drain conc=100",
    "effectum bulk": "effectum mode=bulk conc=100",
    "effectum pickup": "effectum mode=latency conc=100",
    "graphile drain": "graphile pg mode=drain conc=24 lq=1000 queues=2",
    "graphile life": "graphile pg mode=life conc=24 lq=1000 queues=2",
    "graphile pickup": "graphile pg mode=latency conc=24 lq=1000 queues=2",
    "bullmq replies": "bullmq/replies.js redis",
    "bullmq drain": "bullmq/drain.js redis",
    "celery drain": "python/drain.py redis peer=celery n=8000",
    "dramatiq drain": "python/drain.py redis peer=dramatiq n=16000",
    "dbos steps": "python/workflows.py pg n=600 conc=200 pool=10",
    "dbos steps, 16 at once": "python/workflows.py pg n=600 conc=16 pool=10",
    "Rust steps": "workrole pg mode=workflows n=10000 conc=200",
    "Python steps": "workrole pg mode=workflows n=5000 conc=200 language=python",
    "TypeScript steps": "workrole pg mode=workflows n=5000 conc=200 language=typescript",
    "Rust calls": "workrole pg mode=workflows of=calls n=3000 conc=200",
    **{
        f"{name}, {n} {what}": f"workrole mode=long of={what} n={n} {words}"
        for name, words in LANGUAGES.items()
        for what in WAITS
        for n in (1000, 10000)
    },
}

# Each takes five or ten minutes, so it runs in the first round only.
ONCE = {"sqlite steady", "pg steady", "pg old snapshot"}


class Row(NamedTuple):
    """`ours` and `theirs` each name a case and one of its figures, as in `pg pickup:p50`."""

    title: str
    ours: str
    theirs: str | None = None
    is_difference: bool = False

    @property
    def figures(self) -> list[str]:
        return [self.ours, self.theirs] if self.theirs else [self.ours]

    @property
    def cases(self) -> list[str]:
        return [figure.split(":")[0] for figure in self.figures]

    @property
    def is_rate(self) -> bool:
        """Of the other figures, less is better."""
        return self.ours.endswith("rate")


def drains(*variants: tuple[str, str]) -> Iterator[Row]:
    """For each store, a row for each title and case, against the plain drain."""
    for store, name in STORES.items():
        for title, case in variants:
            yield Row(f"{name} drain {title}", f"{store} {case}:rate", f"{store} drain:rate")


def on_both(title: str, ours: str, theirs: str) -> Iterator[Row]:
    """`{}` in the title stands for the store."""
    for store, name in STORES.items():
        yield Row(title.format(name), f"{store} {ours}", f"{store} {theirs}")


def steady() -> Iterator[Row]:
    for store, name in STORES.items():
        for title, figure in [("rate", "rate"), ("host MB", "rss"), ("store MB", "store"), ("WAL MB", "wal")]:
            last, first = f"{store} steady:last_{figure}", f"{store} steady:first_{figure}"
            yield Row(f"{name}, ten steady minutes, last {title} against first", last, first)


def long_workflows() -> Iterator[Row]:
    for name in LANGUAGES:
        for what in WAITS:
            title = f"CPU ms of a workflow in {name}, 10,000 {what} against 1,000"
            yield Row(title, f"{name}, 10000 {what}:cost", f"{name}, 1000 {what}:cost")


# The tables of docs/benchmarks.md, by their headings. The first opens the page, and the chart shows it.
TABLES: dict[str, list[Row]] = {
    "Against other systems": [
        Row("SQLite drain, against effectum", "sqlite drain:rate", "effectum drain:rate"),
        Row("SQLite bulk enqueue, against effectum", "sqlite bulk:rate", "effectum bulk:rate"),
        Row("PostgreSQL drain, against graphile_worker", "pg drain:rate", "graphile drain:rate"),
        Row("A job's whole life on PostgreSQL, against graphile_worker", "pg life:rate", "graphile life:rate"),
        Row("SQLite replies, against BullMQ", "sqlite replies:rate", "bullmq replies:rate"),
        Row("PostgreSQL replies, against BullMQ", "pg replies:rate", "bullmq replies:rate"),
        Row("Python drain, against Dramatiq", "python drain:rate", "dramatiq drain:rate"),
        Row("TypeScript drain, against BullMQ", "typescript drain:rate", "bullmq drain:rate"),
        Row("Python workflows, against DBOS at its best", "Python steps:rate", "dbos steps, 16 at once:rate"),
        Row("SQLite pickup p50 ms, against graphile_worker", "sqlite pickup:p50", "graphile pickup:p50"),
        Row("PostgreSQL pickup p50 ms, against graphile_worker", "pg pickup:p50", "graphile pickup:p50"),
        Row("PostgreSQL pickup p99 ms, against graphile_worker", "pg pickup:p99", "graphile pickup:p99"),
    ],
    "More drains": [
        Row("Python drain, against Celery", "python drain:rate", "celery drain:rate"),
        Row("SQLite drain, against the bare loop at batch 100", "sqlite drain:rate", "bare sqlite drain:rate"),
        Row("SQLite drain with 8 slots, against the bare loop", "sqlite drain, 8 slots:rate", "bare sqlite drain:rate"),
        Row("PostgreSQL drain, against the bare loop at batch 100", "pg drain:rate", "bare pg drain:rate"),
        Row("In-process drain, against isolated", "sqlite drain, in-process:rate", "sqlite drain:rate"),
        Row("PostgreSQL drain, eight hosts against one", "pg drain, 8 hosts:rate", "pg drain, 1 host:rate"),
        Row("PostgreSQL 20 ms away, drain of jobs that fail", "pg failures, far:rate", "pg drain, far:rate"),
        Row("PostgreSQL 20 ms away, drain with follow-ups", "pg follow-ups, far:rate", "pg drain, far:rate"),
    ],
    "Enqueueing": [
        Row("One enqueue at a time, against the bare loop", "sqlite single:rate", "bare sqlite single:rate"),
        Row(
            "Enqueues of 64 callers, against the bare loop", "sqlite single, 64 callers:rate", "bare sqlite single:rate"
        ),
        Row("One enqueue at a time from Python, against Rust", "python single:rate", "sqlite single:rate"),
        Row("One enqueue at a time from TypeScript, against Rust", "typescript single:rate", "sqlite single:rate"),
    ],
    "What a feature costs": [
        *drains(
            ("of jobs that fail", "failures"),
            ("with follow-ups", "follow-ups"),
            ("with ten job priorities", "priorities"),
            ("with 1 KB payloads", "1 KB"),
            ("with encryption", "encrypted"),
            ("under a rate that is never reached", "rate"),
        ),
        *on_both("{} drain of one batch on four hosts", "batch:rate", "4 hosts:rate"),
        *on_both(
            "{} drain of 10 ms runs in 8 slots, chunks of 64 against none", "10 ms chunks:rate", "10 ms runs:rate"
        ),
    ],
    "Groups": [
        *drains(
            ("over 1,000 groups", "groups"),
            ("over 1,000 groups, with 300,000 waiting", "groups, backlog"),
            ("over 1,000 groups of two at once", "limited groups"),
            ("over 1,000 ordered groups", "ordered groups"),
        ),
        *on_both("{} ordered drain beside 100,000 held groups", "held groups:rate", "ordered groups:rate"),
        *on_both(
            "{} pickup p50 ms behind another group's million", "pickup behind a group:p50", "pickup of a group:p50"
        ),
    ],
    "Workflows": [
        Row("Workflows of five steps in Rust, against DBOS", "Rust steps:rate", "dbos steps:rate"),
        Row("Workflows of five calls in Rust, against DBOS with steps", "Rust calls:rate", "dbos steps:rate"),
        Row("Workflows of five steps in Python, against DBOS", "Python steps:rate", "dbos steps:rate"),
        Row("Workflows of five steps in TypeScript, against DBOS", "TypeScript steps:rate", "dbos steps:rate"),
        *long_workflows(),
    ],
    "Delays": [
        Row("SQLite pickup p50 ms, embedded, against effectum", "sqlite pickup, embedded:p50", "effectum pickup:p50"),
        Row(
            "SQLite pickup p50 ms, embedded, against a bare commit",
            "sqlite pickup, embedded:p50",
            "bare sqlite commit:p50",
        ),
        *on_both("{} p50 ms to a follower, against a pickup", "follower:p50", "pickup:p50"),
        Row(
            "Urgent job's p99 ms with 8 slots, against idle",
            "sqlite pickup, busy, 8 slots:p99",
            "sqlite pickup:p99",
            is_difference=True,
        ),
        Row(
            "Urgent job's p99 ms with 500 slots, against idle",
            "sqlite pickup, busy:p99",
            "sqlite pickup:p99",
            is_difference=True,
        ),
    ],
    "Growth": [
        *drains(
            ("with a backlog of 5 million", "backlog"),
            ("with a million delayed", "delayed"),
            ("with a million finished", "finished"),
        ),
        Row("Drain with 1,000 idle works", "sqlite idle works:rate", "sqlite drain, warm:rate"),
        *on_both("{} CPU µs a job, 5,000 busy queues against 500", "5,000 queues:cost", "500 queues:cost"),
        *on_both("{} pickup p50 ms with 100,000 schedules", "pickup, schedules:p50", "pickup:p50"),
        Row("Pickup p50 ms with 100,000 waiting workflows", "sqlite pickup, workflows:p50", "sqlite pickup:p50"),
    ],
    "Long runs": [
        *steady(),
        Row(
            "PostgreSQL CPU µs a job after five minutes under a snapshot",
            "pg old snapshot:last_cost",
            "pg old snapshot:first_cost",
        ),
    ],
    "Memory and idling": [
        Row("Idle host MB", "sqlite pickup:rss"),
        Row("Host MB with 100,000 waiting workflows", "sqlite pickup, workflows:rss", "sqlite pickup:rss"),
        Row("Peak host MB with a backlog of 5 million", "sqlite backlog:rss"),
        Row("Idle % of a core, with ten plugins", "idle:cpu"),
    ],
}
ROWS = [row for rows in TABLES.values() for row in rows]

# The README's table: the title of a row, its name there, and what it is compared with.
README = [
    ("SQLite drain, against effectum", "Drain on SQLite", "effectum, which does not sync"),
    ("PostgreSQL drain, against graphile_worker", "Drain on PostgreSQL", "graphile_worker, which keeps no results"),
    (
        "A job's whole life on PostgreSQL, against graphile_worker",
        "Enqueued, run and removed on PostgreSQL",
        "graphile_worker",
    ),
    ("SQLite replies, against BullMQ", "Replies on SQLite, 1,000 in flight", "BullMQ"),
    ("PostgreSQL replies, against BullMQ", "Replies on PostgreSQL, 1,000 in flight", "BullMQ"),
    (
        "Python workflows, against DBOS at its best",
        "Workflows of five steps on PostgreSQL, in Python",
        "DBOS at its best",
    ),
    ("Python drain, against Dramatiq", "Drain in Python", "Dramatiq"),
    ("TypeScript drain, against BullMQ", "Drain in TypeScript", "BullMQ"),
]
