"""The tasks that a failed run leaves. `tests/tests/languages/leftovers.rs` has threads and programs."""

import pytest
from workrole import Client

TASKS = """
    import asyncio, json, os, sys
    sys.path.append("site-packages")
    import pool
    from workrole import *

    def mark(what):
        with open("marks", "a") as lines:
            print(json.dumps(what), file=lines)

    async def slow():
        mark("start")
        await asyncio.sleep(0.5)
        mark("end")

    async def fail_once():
        if not os.path.exists("failed"):
            open("failed", "w").write(str(os.getpid()))
            raise ValueError("no luck")

    async def both():
        await asyncio.gather(slow(), fail_once())

    @work(backoff=0)
    async def gathered(ctx):
        await both()

    @work(backoff=0)
    async def created(ctx):
        task = asyncio.create_task(slow())
        await fail_once()
        await task

    @workflow(backoff=0)
    async def stepped(flow):
        await flow.step("both", both)

    @work
    async def nap(ctx):
        await asyncio.sleep(0.2)

    @work(backoff=0)
    async def pooled(ctx):
        pool.open()
        await fail_once()
        return os.getpid()

    @work(backoff=0)
    async def calling(ctx):
        await asyncio.gather(ctx.call("nap"), fail_once())
        return os.getpid()
    """
POOL = """
    import asyncio
    tasks = []
    async def serve():
        await asyncio.Event().wait()
    def open():
        tasks.append(asyncio.create_task(serve()))
    """


@pytest.fixture
def client(project):
    project.write("tasks.py", TASKS)
    project.write("site-packages/pool.py", POOL)
    with Client() as client, project.host("tasks.py"):
        yield client


@pytest.mark.parametrize("name", ["gathered", "created", "stepped"])
def test_a_retry_waits_for_the_tasks_of_the_run_before(project, client, name):
    if name == "stepped":
        client.start_workflow(name, "key")
    else:
        client.enqueue(name)
    project.until(lambda: len(project.lines("marks")) == 4)
    assert project.lines("marks") == ["start", "end", "start", "end"]


@pytest.mark.parametrize("name", ["pooled", "calling"])
def test_a_librarys_task_or_an_open_call_does_not_cost_the_process(project, client, name):
    id = client.enqueue(name).id
    assert [project.until(lambda: client.job(id)["result"])] == project.lines("failed")
