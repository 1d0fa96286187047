import sys
import threading
from dataclasses import dataclass
from datetime import timedelta
from unittest import mock

import psycopg
import pytest
from workrole import (
    AsyncClient,
    AsyncContext,
    Client,
    Context,
    DeadJob,
    EndedBatch,
    Error,
    Permanent,
    Transaction,
    work,
)
from workrole.testing import TestHost, run

HERE = sys.modules[__name__]


@dataclass
class Receipt:
    cents: int


def bank(cents):
    raise ConnectionError("the bank is closed")


@work(attempts=2, backoff="1h", compensate="refund")
def charge(ctx: Context, cents: int) -> Receipt:
    return Receipt(bank(cents))


@work
async def refund(ctx: AsyncContext, dead: DeadJob[int]) -> None:
    await ctx.write_state("refunded", [dead.queue, dead.payload])


@work
def summary(ctx: Context, ended: EndedBatch[Receipt]) -> None:
    ctx.enqueue_on_success("mail", [ended.done, ended.data.cents])


@pytest.fixture
def host():
    with TestHost(HERE) as host:
        yield host


def test_the_clock_brings_retries_and_a_dead_job_its_compensation(host):
    id = host.enqueue(charge, 500)
    host.run_until_idle()
    with pytest.raises(Error, match="(?s)scheduled.*the bank is closed"):
        host.result(id)
    assert host.state("refunded") is None
    host.advance(timedelta(hours=2))
    assert host.state("refunded") == ["charge", 500]


def test_works_run_in_this_process_and_give_their_types(host):
    with mock.patch.object(HERE, "bank", abs):
        assert host.call(charge, -7, batch="day") == Receipt(7)
    host.client.close_batch("day", summary, Receipt(9))
    host.run_until_idle()
    assert host.enqueued("mail") == [[1, 9]]


def test_a_configuration_overrides_the_code():
    with TestHost(HERE, config="work.charge.attempts = 1") as host:
        pytest.raises(Error, host.call, charge, 1).match("dead")


def test_a_mistake_is_refused_and_nothing_is_left():
    def threads():
        return [it for it in threading.enumerate() if it.name in ("workrole-reader", "workrole-writer")]

    pytest.raises(Error, TestHost, HERE, config="work.charge.atempts = 1").match("atempts")
    pytest.raises(TypeError, TestHost, "json").match("has no works")
    with TestHost(HERE) as host:
        pass
    pytest.raises(Error, host.run_until_idle).match("has ended")
    for thread in threads():
        thread.join(60)
    assert threads() == []


def test_it_serves_what_a_module_imports_and_no_more(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    project.write("shop_mail.py", "from workrole import work\n@work\ndef send(ctx): return 'sent'")
    project.write("shop_doubles.py", "from workrole import work\n@work\ndef send(ctx): return 'double'")
    project.write("shop.py", "import shop_mail")
    import shop_doubles

    for code, result in [(["shop"], "sent"), (["shop", shop_doubles.send], "double")]:
        with TestHost(*code) as host:
            assert host.call("send") == result
            pytest.raises(Error, host.call, charge, 1).match("ready")


def test_a_client_in_a_work_reaches_the_tests_store(project):
    shared = Client()

    @work
    def forward(ctx):
        shared.enqueue("onward", 1)

    @work
    async def forward_async(ctx):
        async with AsyncClient() as client:
            await client.enqueue("onward", 2)

    with TestHost(forward, forward_async) as host:
        host.call(forward)
        host.call(forward_async)
        assert host.enqueued("onward") == [1, 2]
    assert not list(project.folder.glob("*.db"))


def test_transactions_work_on_a_new_database_and_a_served_one_is_refused(database):
    @work(name="debit-once")
    def debit(ctx: Context) -> int:
        with psycopg.connect(database) as db:
            ctx.step("debit", lambda: db.execute("INSERT INTO debits VALUES (1)").rowcount, transaction=db)
        if ctx.attempt == 1:
            raise RuntimeError("after the commit")
        return ctx.attempt

    with TestHost(debit, store=database) as host, psycopg.connect(database) as db:
        db.execute("CREATE TABLE debits (cents int)")
        job = Transaction(db).enqueue(debit)
        db.commit()
        host.advance("1h")
        assert (host.result(job.id), db.execute("TABLE debits").fetchall()) == (2, [(1,)])
    with pytest.raises(Error, match="give each TestHost a new database"):
        TestHost(debit, store=database)


def test_it_starts_the_programs_that_it_is_asked_for(project):
    project.write(
        "other.py",
        """
        from workrole import Client, work

        @work
        def shout(ctx, text):
            Client().enqueue("lost")
            return text.upper()
        """,
    )
    config = "plugin.other.code = ['other.py']\nplugin.own.command = ['false']"
    with TestHost(HERE, config=config, plugins=["other"]) as host:
        assert host.call("shout", "hello") == "HELLO"
    assert not list(project.folder.glob("*.db"))
    pytest.raises(Error, TestHost, HERE, config=config, plugins=["own"]).match("plugin.own is refused")
    pytest.raises(Error, TestHost, HERE, config=config, plugins=["othr"]).match(r"no \[plugin.othr\]")


def test_one_run_refuses_what_a_host_would():
    def anything(ctx, payload):
        return True

    echo = work(anything)
    pytest.raises(ValueError, run, charge, "500").match("the payload does not fit")
    pytest.raises(Error, run, echo, "x" * (4 << 20)).match("4 MiB")
    pytest.raises(Error, run, echo, 1, group="two\nlines").match("group")
    pytest.raises(Permanent, run, echo, 1, settings={"url": "a"}).match("takes no settings")
