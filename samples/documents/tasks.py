"""What happens to a document after its upload. Read `ingest` first."""

import logging
import os
from dataclasses import dataclass
from functools import partial

import database
import httpx
from psycopg_pool import ConnectionPool
from workrole import Context, Job, Later, Permanent, Queue, Workflow, work, workflow

PRICE_CENTS = 50
SECTION = 10
"""How many sentences of one document are embedded side by side."""

log = logging.getLogger(__name__)
split = Queue[str, list[str]]("split")  # It is in split.ts.


@dataclass
class Upload:
    document: int
    tenant: str
    text: str


@workflow(setup=database.open_pool)
def ingest(flow: Workflow, upload: Upload, pool: ConnectionPool) -> None:
    document, tenant = upload.document, upload.tenant

    # A step that is given the transaction commits with it, and so happens exactly once.
    # If the instance later fails, times out or is cancelled, its compensation runs.
    with pool.connection() as db:
        flow.step(
            "charge",
            lambda: database.charge(db, document, PRICE_CENTS),
            transaction=db,
            compensate=lambda _: Job(refund, document, group=tenant),
        )

    # Groups take turns, so one tenant's uploads do not hold up another's.
    sentences = flow.call("split", split, upload.text, group=tenant)

    # Branches give the workflow their results, which `flow.batch` does not.
    for first in range(0, len(sentences), SECTION):
        section = sentences[first : first + SECTION]
        vectors = flow.all("section", [partial(embed_sentence, tenant, sentence) for sentence in section])
        with pool.connection() as db:
            flow.step("save", partial(database.add_vectors, db, document, first, vectors), transaction=db)
        flow.emit({"embedded": first + len(section), "of": len(sentences)})

    reminder = Job(remind, document, group=tenant)
    if not flow.signal("approval", bool, timeout="3 days", on_timeout="remind", reminder=reminder, deadline="30 days"):
        raise Permanent("the document was rejected")

    with pool.connection() as db:
        flow.step("publish", lambda: database.publish(db, document), transaction=db)


def embed_sentence(tenant: str, sentence: str, flow: Workflow) -> list[float]:
    return flow.call("embed", embed, sentence, group=tenant)


def connect_to_api() -> httpx.Client:
    return httpx.Client(base_url=os.environ["EMBEDDINGS_URL"])


# Each job is one sentence. The host gathers the jobs of all documents into chunks, and each chunk is one request.
@work(chunk=32, chunk_wait="100ms", rate="5/s", backoff="1s", setup=connect_to_api)
def embed(ctx: Context, sentences: list[str], api: httpx.Client) -> list[list[float] | Exception]:
    response = api.post("/embeddings", json=sentences)
    if response.status_code == 429:
        # No host starts this work until then, and no job uses an attempt.
        raise Later(float(response.headers["Retry-After"]), hold="work")
    # An error in the list fails that job alone, and so only its document.
    return [Permanent(it["error"]) if "error" in it else it["vector"] for it in response.raise_for_status().json()]


@work
def remind(ctx: Context, document: int) -> None:
    log.warning("document %s of %s still waits for approval", document, ctx.group)  # Send your mail here.


@work(setup=database.open_pool)
def refund(ctx: Context, document: int, pool: ConnectionPool) -> None:
    with pool.connection() as db:
        ctx.step("refund", lambda: database.refund(db, document, PRICE_CENTS), transaction=db)
