"""The workflow on a `TestHost`, whose clock the tests move. Each test starts with an empty database."""

from pathlib import Path

import database
import psycopg
import pytest
import servers
import tasks
from workrole import Transaction
from workrole.testing import TestHost


@pytest.fixture(scope="module")
def url():
    with servers.postgres() as url:
        yield url


@pytest.fixture
def db(url):
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(Path("schema.sql").read_bytes())
        yield db
        db.execute("DROP SCHEMA public, workrole CASCADE; CREATE SCHEMA public")


@pytest.fixture
def host(url, db, monkeypatch):
    with servers.embeddings_api() as api:
        monkeypatch.setenv("DATABASE_URL", url)
        monkeypatch.setenv("EMBEDDINGS_URL", api)
        monkeypatch.setenv("STORE_KEY", "0" * 64)
        # The Python runs in this process, and the TypeScript in its own. Steps in a transaction need the store's database.
        with TestHost(tasks, config=Path("workrole.toml").read_text(), plugins=["split"], store=url) as host:
            yield host


def upload(db, tenant, text):
    with db.transaction():
        id = database.add_document(db, tenant, "A title")
        return Transaction(db).start_workflow(tasks.ingest, str(id), tasks.Upload(id, tenant, text))


def books(db, tenant):
    [document] = database.list_documents(db, tenant)
    return document["is_published"], document["vectors"], document["ledger"]


def test_a_document_is_embedded_despite_429s_and_published_once_approved(host, db):
    instance = upload(db, "acme", "A word. " * 45)  # Five requests at least, and the fourth is refused.
    host.advance("1m")
    assert [it["embedded"] for it in host.emitted(instance)] == [10, 20, 30, 40, 45]
    assert books(db, "acme") == (False, 45, [50])
    assert host.signal(tasks.ingest, "1", "approval", True)["state"] == "done"
    assert books(db, "acme") == (True, 45, [50])


def test_a_reminder_comes_every_three_days_and_a_refund_after_thirty(host, db):
    upload(db, "acme", "A word.")
    host.advance("71h")
    assert host.enqueued(tasks.remind) == []
    host.advance("4 days")
    assert host.enqueued(tasks.remind) == [1, 1]
    host.advance("24 days")
    assert host.workflow(tasks.ingest, "1")["state"] == "timed-out"
    assert books(db, "acme") == (False, 0, [50, -50])


def test_a_rejected_document_is_refunded(host, db):
    upload(db, "acme", "A word.")
    host.advance("1m")
    assert host.signal(tasks.ingest, "1", "approval", False)["state"] == "failed"
    assert books(db, "acme") == (False, 0, [50, -50])


def test_a_refused_sentence_is_refunded_and_harms_no_other_document(host, db):
    upload(db, "acme", "A word. " * 10 + "This is forbidden.")
    upload(db, "globex", "A word. " * 11)
    host.advance("1m")
    assert "the API refuses this text" in host.workflow(tasks.ingest, "1")["error"]
    assert books(db, "acme") == (False, 0, [50, -50])
    assert books(db, "globex") == (False, 11, [50])


def test_an_upload_that_is_rolled_back_starts_nothing(host, db):
    with db.transaction(force_rollback=True):
        upload(db, "acme", "A word.")
    host.advance("1m")
    assert host.enqueued(tasks.ingest) == []
