#!/usr/bin/env python3
"""Made `format-1` with the programs of commit 20a2f0d, and `format-2` with those of commit 86994a3.

The files are those releases' record: do not make them anew.

    make.py FORMAT TARGET_FOLDER POSTGRES_URL

The folder is what `cargo build --workspace` filled in that commit, and the URL that of an empty database. Linux only.
Each store comes with what the release printed of it, and the ids of the jobs that `tests/upgrade.rs` names.
"""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

FORMAT, BUILT, URL = int(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3]
HERE = Path(__file__).resolve().parent / f"format-{FORMAT}"
FAR = "30 years"


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition did not come to hold"
        time.sleep(0.02)
    return found


class Site:
    def __init__(self, folder, store):
        self.folder, self.ids = folder, {}
        # A work's file is saved in the store, and this path to it names nothing of the machine.
        self.options = {"cwd": folder, "env": {"WORKROLE_STORE": store, "WORKROLE_PLUGINS": "/proc/self/cwd/plugins"}}
        shutil.copy(HERE / "workrole.toml", folder)
        (folder / "plugins").mkdir()
        for name in ["misbehave", "ledger", "flows"]:
            shutil.copy(BUILT / f"lib{name}.so", folder / "plugins")

    def run(self, *args):
        return subprocess.check_output([BUILT / "workrole", "--log-level=error", *args], text=True, **self.options)

    def show(self, *args):
        return json.loads(self.run(*args, "--json"))

    def start(self):
        with open(self.folder / "log", "w") as log:
            return subprocess.Popen([BUILT / "workrole", "run", "--listen=127.0.0.1:0"], stderr=log, **self.options)

    def job(self, name, state, queue, payload, *flags, command="enqueue"):
        text = payload if isinstance(payload, str) else json.dumps(payload)
        self.ids[name] = int(self.run(command, queue, text, *flags))
        until(lambda: self.shown(name)["state"] == state)

    def call(self, name, state, queue, payload, timeout="100 years"):
        self.job(name, state, queue, payload, "--detach", "--timeout", timeout, command="call")

    def shown(self, name):
        return self.show("jobs", "show", str(self.ids[name]))

    def flow(self, verb, name, key, *args, state=None):
        self.run("workflow", verb, name, "--key", key, *args)
        until(lambda: state in (None, self.show("workflow", "show", name, "--key", key)["state"]))

    def vacation(self, key, wait=FAR, on_timeout="terminate", state="waiting"):
        request = {"employee": "ada", "wait": wait, "on_timeout": on_timeout}
        self.flow("start", "vacation", key, json.dumps(request), state=state)


def first_host(site):
    """What has ended, and what waits. This host stops in good order."""
    site.run("pause", "held")
    site.run("pause", "often")
    site.run("pause", "receipt")
    host = site.start()
    site.job("exact", "done", "echo", '[18446744073709551616, 1.10, "é\\u0000"]', "--key", "freed")
    flaky = [{"up_to_attempt": [1, {"fail": "once"}]}, {"progress": [0.5, "half"]}, {"sleep": 1500}, {"echo": 7}]
    site.job("flaky", "done", "do", flaky)
    site.job("counted", "done", "do", [{"increment": "tally"}, {"follow_up": ["unserved", "follow-up"]}])
    site.job("recounted", "done", "do", {"increment": "tally"})
    site.job("dead", "dead", "do", [{"if_exists": ["old", {"fail": "out of paper"}]}, {"echo": "mended"}])
    site.job("crashed", "dead", "do", {"if_exists": ["old", "abort"]})
    site.job("cancelled", "scheduled", "echo", 1, "--delay", FAR)
    site.run("jobs", "cancel", str(site.ids["cancelled"]))
    site.job("delayed", "scheduled", "echo", 2, "--delay", FAR, "--key", "taken")
    site.job("retrying", "scheduled", "patient", {"up_to_attempt": [1, {"fail": "not yet"}]})
    for name, priority in [("third", "-1"), ("first", "5"), ("second", "0")]:
        site.job(name, "ready", "held", {"mark": name}, "--priority", priority, "--key", name)
    site.job("within the rate", "done", "rationed", None)
    site.job("over the rate", "ready", "rationed", None)
    site.call("answered", "done", "echo", 3)
    site.call("refused", "dead", "do", {"fail": "no answer"})
    site.call("unanswered", "ready", "held", {"echo": 4})

    site.vacation("done")
    site.flow("signal", "vacation", "done", "decision", '{"approved": true}', state="done")
    site.vacation("failed", wait="soon", state="failed")
    site.vacation("timed-out", wait="1ms", state="timed-out")
    site.vacation("cancelled")
    site.flow("cancel", "vacation", "cancelled", state="cancelled")
    site.vacation("waiting")
    site.vacation("reminding", on_timeout="remind")
    site.run("pause", "vacation-release")
    site.vacation("compensating")
    site.flow("cancel", "vacation", "compensating", state="compensating")
    site.flow("start", "errand", "calling", "7", state="waiting")
    site.flow("signal", "errand", "calling", "go")
    until(lambda: site.show("jobs", "list", "--queue", "receipt"))
    site.flow("start", "order", "parked", state="waiting")
    if FORMAT >= 2:
        more_jobs(site)
        groups(site)
        batches_and_schedules(site)
    host.terminate()
    assert host.wait() == 0


def more_jobs(site):
    site.job("large", "done", "echo", ["é" * 1000], "--meta", "tenant=acme")
    site.job("large and delayed", "scheduled", "echo", ["ü" * 1000], "--delay", FAR, "--expires", "90 years")
    site.job("logged", "done", "do", [{"log": "a line"}, {"up_to_attempt": [1, {"fail": "once"}]}, {"log": "another"}])
    site.job("kept", "done", "echo", 11, "--key", "kept", "--keep-key", FAR)
    site.job("put off", "scheduled", "do", {"if_exists": ["old", {"later": 900_000_000_000}]})
    site.job("given up", "scheduled", "patient", {"fail": "never"})
    site.run("jobs", "cancel", str(site.ids["given up"]))
    site.job("retried", "dead", "do", {"if_exists": ["broken", {"fail": "broken"}]})
    (site.folder / "broken").unlink()
    site.run("jobs", "retry", str(site.ids["retried"]))
    until(lambda: site.shown("retried")["state"] == "done")
    site.flow("start", "family", "kin", "8", state="waiting")


def groups(site):
    site.job("head", "scheduled", "in-order", {"up_to_attempt": [1, {"fail": "not yet"}]}, "--group", "stuck")
    site.job("behind the head", "ready", "in-order", None, "--group", "stuck")
    site.run("limit", "tenants", "--concurrency", "2")
    site.run("limit", "tenants", "--group", "small", "--rate", f"1/{FAR}")
    site.job("within its group's rate", "done", "tenants", None, "--group", "small")
    site.job("over its group's rate", "ready", "tenants", None, "--group", "small")
    site.run("pause", "tenants", "--group", "stopped")
    site.job("in a paused group", "ready", "tenants", None, "--group", "stopped")


def batches_and_schedules(site):
    for batch in ["open", "closed", "ended"]:
        site.job(f"done in {batch}", "done", "echo", 12, "--batch", batch)
    site.job("dead in closed", "dead", "do", {"permanent": "no"}, "--batch", "closed")
    site.run("batch", "close", "ended", "--then", "summary", '"ended"')
    until(lambda: site.show("batch", "show", "ended")["state"] == "ended")
    site.run("schedule", "set", "report", "13", "--when", FAR, "--queue", "reports", "--group", "acme")
    site.run("schedule", "set", "chore", "14", "--when", FAR, "--workflow", "errand")


def second_host(site):
    """What is under way. This host is killed."""
    library = site.folder / "plugins/libflows.so"
    library.write_bytes(library.read_bytes().replace(b"flows-release-a", b"flows-release-c"))
    (site.folder / "armed").touch()
    host = site.start()
    site.flow("signal", "order", "parked", "paid", state="parked")
    request = {"employee": "ada", "wait": FAR, "on_timeout": "terminate"}
    site.flow("start", "frozen-vacation", "running", json.dumps([4, request]))
    until((site.folder / "frozen-running").exists)
    site.job("running", "running", "do", [{"if_exists": ["old", "hang"]}, {"echo": 5}], "--key", "running")
    site.job("cancelling", "running", "do", [{"mark": "cancelling"}, "hang"])
    if FORMAT >= 2:
        holder = [{"progress": [0.25, "begun"]}, {"if_exists": ["old", "hang"]}, {"increment": "relay"}]
        site.job("holder", "running", "tenants", holder, "--key", "relay", "--group", "busy", "--batch", "closed")
        until(lambda: site.shown("holder")["progress"])
        replace = ["--key", "relay", "--on-duplicate", "replace"]
        site.job("successor", "scheduled", "tenants", {"increment": "relay"}, *replace)
    site.job("claimed", "ready", "remote", 6)
    address = re.search(r"http://[\d.:]+", (site.folder / "log").read_text())[0]
    site.vacation("overdue", wait="4s")
    until(lambda: not site.show("jobs", "list", "--queue", "vacation-notice", "--state", "ready"))
    urllib.request.urlopen(f"{address}/api/v1/queues/remote/claim", b'{"lease": "4s"}').close()
    host.kill()
    host.wait()


def no_host(site):
    """What no host has seen."""
    site.job("overdue", "scheduled", "echo", 8, "--delay", "2s")
    site.call("expired", "ready", "echo", 9, timeout="2s")
    site.job("ready", "ready", "echo", 10)
    site.flow("start", "order", "unstarted")
    site.flow("signal", "order", "unstarted", "paid")
    if FORMAT >= 2:
        for place in "123":
            flags = ["--group", "line", "--priority", place]
            site.job(f"in line {place}", "ready", "in-order", {"increment": "line"}, *flags)
        site.job("in a busy group", "ready", "tenants", None, "--group", "busy")
        site.job("in no group", "ready", "tenants", None)
        site.job("stale", "ready", "echo", 15, "--expires", "2s")
        site.job("ready in closed", "ready", "echo", 16, "--batch", "closed")
        site.run("batch", "close", "closed", "--then", "summary", '"closed"')
    site.run("pause")
    # It waits five seconds for the job to stop, and so the short times above pass.
    site.run("jobs", "cancel", str(site.ids["cancelling"]))
    assert site.show("workflow", "show", "vacation", "--key", "overdue")["state"] == "waiting", "too slow; try again"


def record(site, file):
    commands = [["jobs", "show", str(job["id"])] for job in site.show("jobs", "list", "--limit", "1000")]
    commands += [["workflow", "show", flow["name"], "--key", flow["key"]] for flow in site.show("workflow", "list")]
    if FORMAT >= 2:
        commands += [["jobs", "log", str(site.ids["logged"])], ["groups", "in-order"]]
        commands += [["batch", "list"], ["schedule", "list"], ["workflow", "list"], ["limit"], ["audit"]]
        commands += [["jobs", "list", "--batch", "closed"], ["jobs", "list", "--state", "running"]]
    lines = [site.ids] + [[command, site.show(*command)] for command in [["status"], *commands]]
    file.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


for kind, store in [("sqlite", "workrole.db"), ("postgres", URL)]:
    with tempfile.TemporaryDirectory() as name:
        site = Site(Path(name), store)
        (site.folder / "old").touch()
        (site.folder / "broken").touch()
        first_host(site)
        second_host(site)
        no_host(site)
        record(site, HERE / f"{kind}.jsonl")
        if kind == "sqlite":
            connection = sqlite3.connect(site.folder / store)
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            connection.close()
            shutil.copy(site.folder / store, HERE / "store.sqlite")
        else:
            dump = subprocess.check_output(["pg_dump", "--no-owner", URL], text=True)
            # Comments name the server's build, and older versions of psql do not know \restrict.
            dump = re.sub(r"(?m)^(--( .*)?|\\(un)?restrict .*)\n", "", dump)
            (HERE / "store.sql").write_text(re.sub(r"\n{3,}", "\n\n", dump).lstrip())
