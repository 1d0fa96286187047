"""Every kind of failure reaches Sentry once, and `breakpoint()` the host's terminal."""

import os
import pty
import select
import subprocess

import pytest
from workrole import Client

SENTRY = """
    import asyncio, json, os, signal, time
    import sentry_sdk
    from workrole import *

    class ToFile(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                with open("events", "a") as file:
                    file.write(json.dumps(event, default=str) + "\\n")

    sentry_sdk.init(dsn="http://key@127.0.0.1/1", transport=ToFile, auto_enabling_integrations=False)

    @on_failure
    def broken(failure):
        raise SystemExit("this must not keep the next from hearing")

    @on_failure
    async def report(failure):
        tags = {"work": failure.work, "kind": failure.kind, "retries": failure.retries}
        sentry_sdk.capture_exception(failure.error, tags=tags)
        sentry_sdk.flush()

    once = work(attempts=1)
    hasty = work(attempts=1, timeout="500ms")

    @once
    def fine(ctx): ...
    @once
    def put_off(ctx): raise Later("1h")
    @work(attempts=2, backoff=0)
    def raises(ctx): raise KeyError(ctx.attempt)
    @once
    async def permanent(ctx): raise Permanent("no such customer")
    @once
    def misfit(ctx, n: int): ...
    @once
    def unwritable(ctx): return object()
    @once
    def refused(ctx): ctx.enqueue_on_success("no name")
    @hasty
    async def slow(ctx): await asyncio.sleep(600)
    @hasty
    def deaf(ctx): time.sleep(600)
    @once
    def killed(ctx): os.kill(os.getpid(), signal.SIGKILL)
    @workflow(attempts=1)
    def flow(flow): flow.step("divide", lambda: 1 / 0)
    @work(setup=lambda: 1 / 0, backoff="1h")
    def unprepared(ctx, state): ...
    """


def test_sentry_hears_of_each_kind(project):
    project.write("tasks.py", SENTRY)
    expected = {
        "raises": ("error", "KeyError"),
        "permanent": ("error", "Permanent"),
        "misfit": ("error", "Mismatch"),
        "unwritable": ("error", "TypeError"),
        "refused": ("error", "Error"),
        "slow": ("timeout", "Error"),
        "deaf": ("timeout", "Error"),
        "flow": ("error", "ZeroDivisionError"),
        "killed": ("crash", "Error"),
        "unprepared": ("setup", "ZeroDivisionError"),
    }

    def events(work):
        return [it for it in project.lines("events") if it.get("tags", {}).get("work") == work]

    with project.host("tasks.py"), Client() as client:
        client.enqueue("put_off")
        client.call("fine")
        for work, (kind, error) in expected.items():
            client.start_workflow(work, "key") if work == "flow" else client.enqueue(work)
            is_last = lambda it: work == "unprepared" or not it["tags"]["retries"]  # noqa: B023
            [last, *_] = project.until(lambda: list(filter(is_last, events(work))))  # noqa: B023
            assert (last["tags"]["kind"], last["exception"]["values"][-1]["type"]) == (kind, error), work
    counts = {work: len(events(work)) for work in ["fine", "put_off", "raises", "permanent", "slow", "deaf"]}
    assert counts == {"fine": 0, "put_off": 0, "raises": 2, "permanent": 1, "slow": 1, "deaf": 1}
    for work in "raises", "slow":
        assert work in [it["function"] for it in events(work)[0]["exception"]["values"][-1]["stacktrace"]["frames"]]


def test_arounds_nest_and_none_hides_a_failure(project):
    source = """
        from workrole import *
        seen = []

        def wrapper(name):
            def wrap(ctx):
                seen.append(name)
                try:
                    yield
                except KeyError:
                    seen.append(name + " caught")
            return wrap

        around(wrapper("outer"))
        around(wrapper("inner"))

        @work(attempts=2, backoff=0)
        def flaky(ctx):
            return {2: seen}[ctx.attempt]
        """
    project.write("tasks.py", source)
    with Client() as client:
        id = client.enqueue("flaky").id
        project.workrole("run", "tasks.py", "--until-idle")
        assert client.job(id)["result"] == ["outer", "inner", "inner caught", "outer caught", "outer", "inner"]


def test_a_failure_on_import_shows_only_the_applications_frames(project):
    project.write("tasks.py", "def load():\n    raise KeyError('no model')\nload()")
    done = project.workrole("check", "tasks.py", code=1)
    shown = done.stdout + done.stderr
    assert "line 3, in <module>" in shown and "KeyError: 'no model'" in shown
    assert "importlib" not in shown and "__main__" not in shown


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_breakpoint_stops_in_the_hosts_terminal(project, kind):
    project.write("tasks.py", f"from workrole import *\n@work\n{kind} stop(ctx, n):\n    breakpoint()\n    return n")
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return text in screen

    with Client() as client:
        id = client.enqueue("stop", 20).id
        with project.host("tasks.py", "--until-idle", stdin=theirs, stderr=theirs) as host:
            project.until(lambda: shows(b"(Pdb)"))
            os.write(ours, b"p n * 111\n")
            project.until(lambda: shows(b"2220"))
            os.write(ours, b"!n = 21\ncontinue\n")
            project.until(lambda: shows(b"never") or host.poll() is not None)
        assert client.job(id)["result"] == 21

        id = client.enqueue("stop", 20).id
        with project.host("tasks.py", "--until-idle", stdin=subprocess.DEVNULL) as host:
            assert host.wait() == 0
        assert client.job(id)["result"] == 20
