"""A host's HTTP API."""

import json
import logging
import os
import re
from collections.abc import Mapping
from typing import Any, Unpack
from urllib.parse import quote, urlsplit

from ._errors import Conflict, Error
from ._job import Duration, Enqueued, JobOptions, as_text, duration_text
from ._payloads import sendable
from ._values import dumps


def _path(*parts: object) -> str:
    return "/".join(quote(str(part), safe="") for part in parts)


def _longest_wait(timeout: str) -> float:
    """Seconds for the socket, which are never fewer than the host reads. It holds a request for an hour at most."""
    units = {"ms": 0.001, "s": 1, "m": 60}
    parts = re.findall(r"([0-9]+(?:\.[0-9]+)?)\s*(ms|s|m|)", timeout.lower())
    return float(min(3600, sum(float(number) * units.get(unit, 3600) for number, unit in parts)))


class Client:
    """Of a host that runs with `--listen`. The token is by default `WORKROLE_TOKEN`.

    It blocks, and any number of threads may share it; in async code, use `asyncio.to_thread`. An `Error` with the
    code `uncertain` may have had its effect, and a `key` makes an enqueue safe to repeat.
    """

    def __init__(self, url: str = "http://127.0.0.1:8080", token: str | None = None) -> None:
        self._url = urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError('the URL must be like "http://127.0.0.1:8080"')
        token = (token or os.environ.get("WORKROLE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token must be printable ASCII")
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def enqueue(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        answer = self._command("jobs", {"queue": queue, "payload": sendable(payload)} | as_text(options))
        return Enqueued(answer["id"], answer["created"])

    def call(
        self,
        queue: str,
        payload: object = None,
        *,
        timeout: Duration = 60,
        priority: int | None = None,
        attempts: int | None = None,
        group: str | None = None,
        meta: Mapping[str, str] | None = None,
    ) -> Any:
        """Gives the job's result, or raises its error."""
        timeout = duration_text(timeout)
        body = {"queue": queue, "payload": sendable(payload), "timeout": timeout, "priority": priority}
        body |= {"attempts": attempts, "group": group, "meta": meta and dict(meta)}
        return self.request("POST", "calls", body, _longest_wait(timeout))["result"]

    def job(self, id: int) -> dict[str, Any]:
        return dict(self.request("GET", _path("jobs", id)))

    def close_batch(self, batch: str, then: str | None = None, data: object = None) -> dict[str, Any]:
        return dict(self._command(_path("batches", batch, "close"), {"then": then, "data": data}))

    def start_workflow(self, name: str, key: str, input: object = None) -> int:
        return int(self._command("workflows", {"name": name, "key": key, "input": input})["id"])

    def signal(self, name: str, key: str, signal: str, data: object = None) -> None:
        self._command(_path("workflows", name, key, "signal"), {"signal": signal, "data": data})

    def _command(self, route: str, body: Mapping[str, Any]) -> Any:
        answer = self.request("POST", route, body)
        if "warning" in answer:
            logging.getLogger("workrole").warning("%s", answer["warning"])
        return answer

    def request(self, method: str, route: str, body: Mapping[str, Any] | None = None, wait: float = 0) -> Any:
        """Any route under `/api/v1`, such as `schedules` or `limits`.

        An answer with no content, as to a claim that finds no job, gives `None`.
        """
        # Only here, since it takes longer to import than all the rest.
        import http.client

        url = self._url
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        text = None if body is None else dumps(dict(body))
        connection, code = kind(url.hostname or "", url.port, timeout=wait + 60), "unavailable"
        try:
            connection.connect()
            code = "uncertain"
            connection.request(method, f"{url.path.rstrip('/')}/api/v1/{route}", text and text.encode(), self._headers)
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Error(f"no answer from {url.hostname}: {error}", code) from error
        finally:
            connection.close()
        if response.status == http.client.NO_CONTENT:
            return None
        try:
            answer = json.loads(data)
            if response.status < 300:
                return answer
            message, code = answer["error"]["message"], answer["error"]["code"]
        except (ValueError, LookupError, TypeError):
            message = f"{url.hostname} answered {response.status} {response.reason}, and not as workrole does"
        raise (Conflict if code == "conflict" else Error)(message, code)
