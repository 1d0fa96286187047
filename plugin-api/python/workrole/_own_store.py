"""The store of a client that names none."""

from weakref import WeakKeyDictionary

from ._child import Response
from ._context import CURRENT, Host
from ._frames import Message
from ._pipe import Pipe

TEST_STORES: WeakKeyDictionary[Host, Pipe] = WeakKeyDictionary()
"""The store of each `TestHost`, by the link over which its works run."""


class OwnStore:
    """The configuration's. In a work that a `TestHost` runs it is the test's, so that no test fills a real store."""

    def __init__(self) -> None:
        self._configured = Pipe()

    def _pipe(self) -> Pipe:
        context = CURRENT.get()
        return TEST_STORES.get(context._host, self._configured) if context else self._configured

    def request(self, method: str, path: str, body: Message | None, wait: float) -> Response:
        return self._pipe().request(method, path, body, wait)

    async def request_async(self, method: str, path: str, body: Message | None, wait: float) -> Response:
        return await self._pipe().request_async(method, path, body, wait)

    def close(self) -> None:
        self._configured.close()
