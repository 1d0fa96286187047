"""The transport to a host's HTTP API."""

import contextvars
import json
import os
import socket
import threading
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ._child import Response
from ._errors import Error
from ._frames import Message
from ._mailbox import Mailbox
from ._values import dumps

if TYPE_CHECKING:
    from http.client import HTTPConnection


class Http:
    """Each request has a connection of its own, so nothing is shared among threads or across a fork."""

    def __init__(self, url: str, token: str | None) -> None:
        self._url = urlsplit(url)
        if not self._url.hostname:
            raise ValueError('the URL must be like "http://127.0.0.1:8080"')
        token = (token or os.environ.get("WORKROLE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token must be printable ASCII")
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def request(self, method: str, path: str, body: Message | None, wait: float) -> Response:
        return self._exchange(self._connection(wait), method, path, _encoded(body), threading.Event())

    async def request_async(self, method: str, path: str, body: Message | None, wait: float) -> Response:
        data = _encoded(body)
        connection = self._connection(wait)
        is_given_up = threading.Event()
        outcomes: Mailbox[Response | Exception] = Mailbox()

        def exchange() -> None:
            try:
                outcomes.put(self._exchange(connection, method, path, data, is_given_up))
            except Exception as error:
                outcomes.put(error)

        # Not in a pool, where calls that wait for an hour would hold up all other requests.
        contextvars.Context().run(lambda: threading.Thread(target=exchange, name="workrole-http", daemon=True).start())
        try:
            outcome = await outcomes.get()
        finally:
            # Hanging up withdraws a call.
            is_given_up.set()
            if opened := connection.sock:
                with suppress(OSError):
                    opened.shutdown(socket.SHUT_RDWR)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        pass

    def _connection(self, wait: float) -> "HTTPConnection":
        # Only here, since it takes longer to import than all the rest.
        import http.client

        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        return kind(self._url.hostname or "", self._url.port, timeout=wait + 60)

    def _exchange(
        self, connection: "HTTPConnection", method: str, path: str, body: bytes | None, is_given_up: threading.Event
    ) -> Response:
        import http.client

        url = self._url
        code = "unavailable"
        try:
            connection.connect()
            if is_given_up.is_set():
                raise ConnectionAbortedError
            code = "uncertain"
            connection.request(method, f"{url.path.rstrip('/')}/api/v1/{path}", body, self._headers)
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Error(f"no answer from {url.hostname}: {error}", code) from error
        finally:
            connection.close()
        if response.status == http.client.NO_CONTENT:
            return response.status, None
        with suppress(ValueError, LookupError, TypeError):
            answer = json.loads(data)
            if response.status < 300 or (answer["error"]["message"] and answer["error"]["code"]):
                return response.status, answer
        raise Error(f"{url.hostname} answered {response.status} {response.reason}, and not as workrole does", code)


def _encoded(body: Message | None) -> bytes | None:
    return None if body is None else dumps(body).encode()
