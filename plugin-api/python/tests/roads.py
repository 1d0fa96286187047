"""A plugin that takes the cases of `tests/tests/languages/roads.json` down each of this package's roads."""

import json
from pathlib import Path

import psycopg
from workrole import Client, Error, Later, Transaction, work


@work(attempts=1, timeout="1 month")
def road(ctx, order):
    with psycopg.connect(order["store"], autocommit=True) as connection:
        roads = {"client": Client(order["url"]), "transaction": Transaction(connection), "context": ctx}
        return [answer(roads[order["road"]], job) for job in json.loads(Path(order["jobs"]).read_bytes())]


def answer(road, job):
    try:
        return road.enqueue(**job).id
    except (Error, TypeError, psycopg.DataError) as error:
        return str(error)


@work(attempts=1)
def later(ctx, delays):
    raise ExceptionGroup("all wait", [Later(delay) for delay in delays])


@work(attempts=1)
def call(ctx, timeout):
    return ctx.call("nobody", timeout=timeout)
