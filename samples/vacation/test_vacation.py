"""pytest samples/vacation"""

import pytest
import vacation
from workrole.testing import TestHost


@pytest.fixture
def host():
    with TestHost(vacation) as host:
        yield host


def ask(host, wait, on_timeout):
    return host.start(vacation.vacation, "ada-july", vacation.Request("ada", wait, on_timeout))


def decide(host, approved):
    return host.signal("vacation", "ada-july", "decision", vacation.Decision(approved))


def told(host):
    return [notice["subject"].removeprefix("vacation ada-july: ") for notice in host.enqueued(vacation.notice)]


def test_an_approval_books_the_days_and_the_employee_hears_of_each_step(host):
    ask(host, "3 days", "terminate")
    host.advance("2 days")
    assert host.state("calendar/ada-july") == "reserved"
    assert decide(host, True)["result"] == {"approved": True, "answered": True}
    assert host.state("calendar/ada-july") == "booked"
    assert told(host) == ["reserve done", "decision waiting", "decision done", "book done", "done"]


def test_terminate_undoes_the_reservation(host):
    ask(host, "3 days", "terminate")
    host.advance("3 days")
    assert host.workflow("vacation", "ada-july")["state"] == "timed-out"
    assert host.state("calendar/ada-july") == "free"


def test_continue_goes_on_without_a_decision(host):
    ask(host, "3 days", "continue")
    host.advance("3 days")
    assert host.workflow("vacation", "ada-july")["result"] == {"approved": False, "answered": False}


def test_remind_keeps_waiting(host):
    ask(host, "1 day", "remind")
    host.advance("3 days")
    assert told(host)[2:] == ["decision reminded"] * 3
    assert decide(host, False)["result"] == {"approved": False, "answered": True}


def test_a_wait_that_cannot_be_used_fails_with_the_rule(host):
    instance = ask(host, "soon", "remind")
    assert instance["state"] == "failed"
    assert '"soon" is not a duration' in instance["error"]
