"""`breakpoint()` in a plugin's process, which has no terminal of its own. The host reads the lines from its own."""

import logging
import os
import sys
import threading
from queue import SimpleQueue
from typing import Any

from ._context import CURRENT
from ._frames import Message
from ._link import Link


class _Terminal:
    def __init__(self, link: Link, run: int) -> None:
        self._link, self._run = link, run

    def readline(self) -> str:
        sys.stderr.flush()
        # Not through the context: in an `async def`, the debugger holds up the event loop.
        answers: SimpleQueue[Message] = SimpleQueue()
        self._link.ask(self._run, {"read_line": {}}, answers.put)
        answer = answers.get()
        if refused := answer.get("Err"):
            logging.getLogger("workrole").warning("breakpoint() is passed over: %s", refused["message"])
        return str(answer.get("Ok") or "continue\n")


def debug_in_the_hosts_terminal(link: Link) -> None:
    """Unless the application has chosen another debugger, or none."""
    if os.environ.get("PYTHONBREAKPOINT") or sys.breakpointhook is not sys.__breakpointhook__:
        return
    prompting = threading.RLock()

    def stop_here(*_: object, **__: object) -> None:
        import pdb  # noqa: T100

        class Debugger(pdb.Pdb):
            def interaction(self, *arguments: Any) -> None:
                # Of runs that stop at once, one has the terminal at a time.
                with prompting:
                    super().interaction(*arguments)

        if not (context := CURRENT.get()):
            logging.getLogger("workrole").warning("breakpoint() is passed over, since it is outside any run")
            return
        terminal: Any = _Terminal(link, context._run_id)
        debugger = Debugger(stdin=terminal, stdout=sys.stderr, nosigint=True)
        debugger.use_rawinput = False
        debugger.set_trace(sys._getframe(1))

    sys.breakpointhook = stop_here
