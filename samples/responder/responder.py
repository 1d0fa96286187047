#!/usr/bin/env python3
"""Answers the `sqrt` queue over HTTP, with nothing but Python's standard library.

    workrole run --listen 127.0.0.1:8080 &
    python3 responder.py http://127.0.0.1:8080 &
    workrole call sqrt 2

Set WORKROLE_TOKEN if the host has one.
"""

import argparse
import json
import math
import os
import sys
import time
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def post(host: str, path: str, body: dict[str, object]) -> Any:
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("WORKROLE_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    request = Request(f"{host}/api/v1/{path}", json.dumps(body).encode(), headers)
    with urlopen(request, timeout=60) as response:
        return None if response.status == 204 else json.load(response)


def answer_one(host: str) -> None:
    # Work that may outlast its lease posts to jobs/{id}/extend meanwhile.
    job = post(host, "queues/sqrt/claim", {"lease": "30s", "wait": "20s"})
    if job is None:
        return
    path, claim = f"jobs/{job['id']}", {"token": job["token"]}
    try:
        result = math.sqrt(job["payload"])
        json.dumps(result, allow_nan=False)
    except (TypeError, ValueError, OverflowError):
        error = f"{job['payload']!r} has no real square root"
        post(host, f"{path}/fail", claim | {"error": error, "retry": False})
    else:
        post(host, f"{path}/complete", claim | {"result": result})


def main() -> None:
    parser = argparse.ArgumentParser(description="Answers the sqrt queue.")
    parser.add_argument("host", help="the host's URL, like http://127.0.0.1:8080")
    host = parser.parse_args().host.rstrip("/")
    while True:
        try:
            answer_one(host)
        except (OSError, HTTPException) as error:
            # A 409 is a claim that was rescued, and a 5xx a host that will be back.
            if isinstance(error, HTTPError) and error.code != 409 and error.code < 500:
                sys.exit(f"{error}: {error.read().decode()}")
            print(f"{error}; trying again", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    main()
