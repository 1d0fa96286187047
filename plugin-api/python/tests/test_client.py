"""The client with no host, on its child process."""

import asyncio
import fcntl
import gc
import json
import os
import signal
import sqlite3
import subprocess
import sys
import termios
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from workrole import AsyncClient, Client, Conflict, Error, Job, Queue


@dataclass
class Point:
    x: int


def children(project):
    """The process ids of the pipes in its folder, zombies aside."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").resolve() == project.folder and b"\0pipe" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            pass
    return found


@pytest.fixture
def client(project):
    with Client() as client:
        yield client
    assert children(project) == []


def test_it_takes_the_configurations_store_or_the_one_that_it_is_given(project, client, database):
    project.write("workrole.toml", "store = 'configured.db'")
    assert client.enqueue("a", 1, key="k") == (1, True)
    for same in [Client("configured.db"), Client(project.folder / "configured.db")]:
        with same:
            assert same.enqueue("a", 2, key="k") == (1, False)
    with Client(database.replace("postgres:", "postgresql+psycopg:"), schema="other") as other:
        id = other.enqueue("a", 3).id
    shown = project.workrole("--store", database, "--schema", "other", "jobs", "show", str(id), "--json")
    assert json.loads(shown.stdout)["payload"] == 3


def test_each_command(client):
    first, second = client.enqueue_many([Job("a", Point(1), key="k"), Job("a", delay="1h", batch="b")])
    assert client.job(first.id)["payload"] == {"x": 1}
    client.cancel_job(second.id)
    client.close_batch("over")
    pytest.raises(Conflict, client.enqueue, "a", batch="over")
    assert client.close_batch("b", "summary")["cancelled"] == 1
    client.start_workflow("w", "a/b ?", Point(2))
    assert client.workflow("w", "a/b ?")["input"] == {"x": 2}
    client.cancel_workflow("w", "a/b ?")
    assert pytest.raises(Error, client.job, 77).value.code == "not_found"
    assert pytest.raises(Error, client.call, "nobody", timeout=0.01).value.code == "timeout"


def test_cancelling_by_key(client):
    job = client.enqueue("a", key="k")
    assert [client.cancel("b", "k"), client.cancel("a", "k"), client.cancel("a", "k")] == [False, True, False]
    assert client.job(job.id)["state"] == "cancelled"


def test_a_store_that_cannot_be_opened_says_why(project):
    project.write("workrole.toml", "stoer = 'a.db'")
    with pytest.raises(Error, match="stoer") as caught:
        Client().enqueue("a")
    assert caught.value.code == "invalid"
    pytest.raises(ValueError, Client, "localhost:8080")


def test_a_call_gives_the_type_of_its_handle(project, client):
    project.write("tasks.py", "from workrole import work\n@work\ndef echo(ctx, payload): return payload")
    with project.host("tasks.py"):
        assert client.call(Queue[Point, Point]("echo"), Point(3)) == Point(3)
        assert client.call("echo", Point(3)) == {"x": 3}
        with pytest.raises(Error, match="the result of 'echo' does not fit"):
            client.call(Queue[str, Point]("echo"), "text")


def test_threads_share_one_child_and_each_gets_its_own_answer(project, client):
    def there_and_back(n):
        return client.job(client.enqueue("a", [n, "x" * (n * 500)]).id)["payload"][0]

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(there_and_back, range(300))) == list(range(300))
    assert len(children(project)) == 1


def test_a_signals_handler_may_use_the_client_that_it_has_interrupted_and_give_its_call_up(project, client):
    def handler(*_):
        with ThreadPoolExecutor() as threads:
            assert threads.submit(client.enqueue, "from-a-thread").result().created
        assert client.enqueue("from-the-handler").created
        raise KeyboardInterrupt

    def interrupt():
        project.until(lambda: client.request("GET", "jobs"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, handler)
    threading.Thread(target=interrupt).start()
    pytest.raises(KeyboardInterrupt, client.call, "nobody", timeout="1h")
    signal.signal(signal.SIGUSR1, before)
    project.until(lambda: not client.request("GET", "jobs?queue=nobody&state=ready"))


def unread_bytes(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def test_a_signals_handler_may_enqueue_in_the_middle_of_a_long_message(project, client):
    def handler(*_):
        os.kill(child, signal.SIGCONT)
        from_handler.append(client.enqueue("from-the-handler").id)

    def interrupt():
        project.until(lambda: unread_bytes(pipe) > 0)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    client.enqueue("a")
    [child], from_handler, payload = children(project), [], "x" * 2_000_000
    pipe = client._transport._pipe().child()._input
    os.kill(child, signal.SIGSTOP)
    os.waitid(os.P_PID, child, os.WSTOPPED)
    before = signal.signal(signal.SIGUSR1, handler)
    threading.Thread(target=interrupt).start()
    id = client.enqueue("a", payload).id
    signal.signal(signal.SIGUSR1, before)
    assert (from_handler, id) == ([2], 3) and client.job(id)["payload"] == payload
    assert children(project) == [child]


def test_what_a_daemon_prints_after_closing_its_standard_streams_does_not_reach_the_child(project):
    source = """
        import os
        from workrole import Client

        os.closerange(0, 3)
        with Client() as client:
            for id in [1, 2]:
                assert client.enqueue("a").id == id
                print("a line", flush=True)
        """
    project.write("app.py", source)
    project.run(sys.executable, "app.py")


@contextmanager
def write_lock(project):
    """Holds up every enqueue."""
    with closing(sqlite3.connect(project.folder / "workrole.db", timeout=60)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def reads_its_response(thread):
    return sys._current_frames()[thread.ident].f_code.co_name == "read_frame"


def test_an_interrupted_enqueue_holds_up_no_other_and_leaves_none_its_response(project, client):
    def handler(*_):
        with ThreadPoolExecutor() as threads:
            assert threads.submit(client.enqueue, "from-a-thread").result().id == 3
        raise KeyboardInterrupt

    def interrupt():
        with write_lock(project):
            is_locked.set()
            project.until(lambda: reads_its_response(threading.main_thread()))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            project.until(lambda: not reads_its_response(threading.main_thread()))

    client.enqueue("a")
    is_locked, before = threading.Event(), signal.signal(signal.SIGUSR1, handler)
    threading.Thread(target=interrupt).start()
    is_locked.wait()
    pytest.raises(KeyboardInterrupt, client.enqueue, "interrupted")
    signal.signal(signal.SIGUSR1, before)
    assert client.enqueue("a").id == 4


def test_an_enqueue_whose_child_dies_is_uncertain(project, client):
    with ThreadPoolExecutor(1) as threads:
        thread = threads.submit(threading.current_thread).result()
        client.enqueue("a")
        with write_lock(project):
            enqueue = threads.submit(client.enqueue, "a")
            project.until(lambda: reads_its_response(thread))
            os.kill(*children(project), signal.SIGKILL)
            assert enqueue.exception().code == "uncertain"
    assert client.enqueue("a").id == 2


def test_it_survives_the_death_of_its_child(project, client):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(client.call, "nobody", timeout="1h")
        project.until(lambda: client.request("GET", "jobs"))
        os.kill(*children(project), signal.SIGKILL)
        assert call.exception().code == "uncertain"
    client.enqueue("a")
    [idle] = children(project)
    os.kill(idle, signal.SIGKILL)
    project.until(lambda: not Path(f"/proc/{idle}").exists())
    assert client.enqueue("a").id == 3


def test_a_forked_process_has_its_own_child_and_keeps_none_alive(project):
    source = """
        import atexit, os, sys, threading
        from workrole import Client

        client = Client()
        client.enqueue("a")
        stop, forks = threading.Event(), []

        def busy():
            while not stop.is_set():
                client.job(1)

        threading.Thread(target=busy).start()
        for n in range(4):
            if pid := os.fork():
                forks.append(pid)
                continue
            os._exit(any(client.job(client.enqueue("a", [n, i]).id)["payload"] != [n, i] for i in range(20)))
        stop.set()
        assert [os.waitpid(pid, 0)[1] for pid in forks] == [0] * 4
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        atexit.register(client.enqueue, "at-exit")
        """
    project.write("app.py", source)
    with project.start(sys.executable, "app.py", stdin=subprocess.PIPE) as app:
        assert app.wait() == 0
        project.until(lambda: not children(project))
    with Client() as client:
        assert client.request("GET", "jobs/count") == {"count": 82}


def test_a_client_that_is_dropped_leaves_no_process(project):
    client = Client()
    client.enqueue("a")
    [child] = children(project)
    del client
    gc.collect()
    project.until(lambda: not Path(f"/proc/{child}").exists())


def test_an_interrupt_as_the_child_starts_leaves_no_process(project, client, monkeypatch):
    def start_and_interrupt(thread, start=threading.Thread.start):
        start(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", start_and_interrupt)
        pytest.raises(KeyboardInterrupt, client.enqueue, "a")
    project.until(lambda: not children(project))
    assert client.enqueue("a").id == 1


def test_the_async_client_serves_one_loop_after_another(project):
    client = AsyncClient()

    async def many():
        added = await asyncio.gather(*[client.enqueue("a", n) for n in range(500)])
        assert [(await client.job(it.id))["payload"] for it in added[::50]] == list(range(0, 500, 50))

    async def given_up():
        async with client:
            call = asyncio.create_task(client.call("nobody", timeout="1h"))
            while not await client.request("GET", "jobs?queue=nobody"):
                await asyncio.sleep(0.01)
            call.cancel()
            while await client.request("GET", "jobs?queue=nobody&state=ready"):
                await asyncio.sleep(0.01)

    asyncio.run(many())
    asyncio.run(asyncio.wait_for(given_up(), 60))
    assert children(project) == []
