"""One `workrole pipe` process."""

import json
import os
import select
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from queue import SimpleQueue
from typing import IO, Any, cast

from ._errors import Error
from ._frames import Message, framed, read_frame, read_frames
from ._program import program

Response = tuple[int, Any]
"""A status and a body."""

Deliver = Callable[[Response | Exception], object]

# Quicker than `json.loads`, which also looks for white space around the value.
_decode = json.JSONDecoder().raw_decode

# A write of up to this many bytes is never split.
_WHOLE_WRITE = getattr(select, "PIPE_BUF", 512)

_CHILDREN: "weakref.WeakSet[Child]" = weakref.WeakSet()
_STARTING = threading.RLock()


def starting_lock() -> "threading.RLock":
    """A fork waits for it, and so cannot come between the making of a child's pipes and their entry in `_CHILDREN`."""
    return _STARTING


def _after_fork() -> None:
    """While a forked process holds a child's stdin open, that child outlives its own parent."""
    global _STARTING
    _STARTING = threading.RLock()
    for child in list(_CHILDREN):
        child.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _STARTING.acquire(), after_in_parent=lambda: _STARTING.release(), after_in_child=_after_fork
    )


def _fill_standard_streams() -> None:
    """In a daemon that has closed them, the child's pipes would take their numbers, and get whatever is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _aside_sockets() -> tuple[socket.socket | None, socket.socket | None]:
    """Our end and the child's. Not a pipe, whose `read` would hold up all of gevent's greenlets."""
    if os.name != "posix":
        return None, None
    ours, theirs = socket.socketpair()
    # Whatever default the application has set.
    ours.settimeout(None)
    return ours, theirs


class Child:
    """One process, and the thread that reads from it. Both end once its stdin is closed. Start it in `starting_lock`."""

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str], folder: str) -> None:
        self._parent = os.getpid()
        self._waiting: dict[int, Deliver] = {}
        self._writing = threading.RLock()
        self._long_writer: int | None = None
        self._reading_aside = threading.Lock()
        self._refusal: Message | None = None
        self._is_ready = self._has_ended = False
        self.notices: SimpleQueue[Message] = SimpleQueue()
        """The messages that are no response, and then an empty one."""
        command = [program(), "pipe", *arguments]
        _fill_standard_streams()
        self._aside, theirs = _aside_sockets()
        if self._aside:
            # Not when the process ends, since a caller may have yet to read its last response.
            weakref.finalize(self, self._aside.close).atexit = False
        try:
            self._process = subprocess.Popen(
                [*command, f"--aside={theirs.fileno()}"] if theirs else command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[theirs.fileno()] if theirs else [],
                cwd=folder,
                env={**os.environ, **variables},
                # A terminal's Ctrl-C is not for it, not even before it has come to ignore that.
                start_new_session=True,
            )
        except OSError as error:
            raise Error(f"cannot start {command[0]}: {error}", "unavailable") from error
        finally:
            if theirs:
                theirs.close()
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        _CHILDREN.add(self)
        self._reader = threading.Thread(target=self._read, name="workrole-pipe", daemon=True)
        try:
            self._reader.start()
        except BaseException:
            # Such as a `KeyboardInterrupt`. Nobody gets this child, and its reader would keep it for ever.
            self._input.close()
            raise

    def is_usable(self) -> bool:
        # uWSGI forks without telling Python.
        if os.getpid() != self._parent:
            self.disown()
        return not (self._has_ended or self._input.closed)

    def is_mid_message(self) -> bool:
        """Whether this thread has written part of a message, as a signal's handler may find."""
        return self._long_writer is not None and self._long_writer == threading.get_ident()

    def disown(self) -> None:
        self._input.close()
        self._output.close()
        if self._aside:
            self._aside.close()
        # It is not this process's to wait for.
        self._process.returncode = 0

    def send(self, frame: bytes) -> bool:
        """False if the child cannot have got the whole of it."""
        with self._writing:
            try:
                if len(frame) > _WHOLE_WRITE:
                    self._long_writer = threading.get_ident()
                written = self._input.write(frame)
                while written < len(frame):
                    written += self._input.write(memoryview(frame)[written:])
            except (OSError, ValueError):
                self._input.close()
                return False
            except BaseException:
                # The next message would be read as the rest of this one.
                self._input.close()
                raise
            finally:
                self._long_writer = None
        return True

    def request(self, number: int, frame: bytes, deliver: Deliver) -> bool:
        """False if it was not sent, and another child can have it."""
        self._waiting[number] = deliver
        if not self._has_ended and self.send(frame):
            return True
        return self._waiting.pop(number, None) is None

    def request_aside(self, number: int, method: str, path: str, body: Message | None) -> Response | None:
        """The caller reads its own response, which saves waking two threads. `None` if it was not sent.

        It is only for short responses, which the child can write while nobody reads.
        """
        if not self._aside or self._reading_aside.locked():
            return None
        frame = framed({"request": {"id": number, "method": method, "path": path, "body": body, "aside": True}})
        if not self._reading_aside.acquire(False):
            return None
        # Any other way out keeps the lock: a `KeyboardInterrupt` leaves a response that the next caller must not get.
        if not self.send(frame):
            return None
        if (text := read_frame(self._aside.recv)) is None:
            self.wait()
            raise self.error()
        self._reading_aside.release()
        response = _decode(text.decode())[0]["response"]
        return response["status"], response["body"]

    def forget(self, number: int) -> None:
        if self._waiting.pop(number, None):
            self.send(framed({"forget": {"id": number}}))

    def hang_up(self) -> None:
        if self.is_usable():
            with self._writing:
                self._input.close()

    def wait(self) -> None:
        if os.getpid() == self._parent:
            self._reader.join()

    def error(self) -> Error:
        """Why a request has no response, once the child has ended."""
        if self._refusal:
            return Error(self._refusal["message"], self._refusal["code"])
        ending = f"`workrole pipe` has ended with the status {self._process.returncode}"
        if not self._is_ready:
            return Error(f"{ending}, before it had opened the store", "unavailable")
        return Error(
            f"{ending}, and may have done what was asked; a `key` makes an enqueue safe to repeat", "uncertain"
        )

    def _read(self) -> None:
        try:
            for messages in read_frames(self._output.read):
                for message in messages:
                    self._receive(message)
        finally:
            with self._writing:
                self._input.close()
            self._output.close()
            self._process.wait()
            self._has_ended = True
            self.notices.put({})
            for number in self._waiting.copy():
                if deliver := self._waiting.pop(number, None):
                    deliver(self.error())

    def _receive(self, text: bytes) -> None:
        try:
            message = json.loads(text.decode())
        except ValueError as error:
            # Python reads no integer of over 4,300 digits, which must fail only the request that it answers.
            self._deliver(int(json.loads(text, parse_int=str)["response"]["id"]), error)
            return
        if response := message.get("response"):
            self._deliver(response["id"], (response["status"], response.get("body")))
            return
        self._is_ready |= "ready" in message
        self._refusal = message.get("refused")
        self.notices.put(message)

    def _deliver(self, number: int, response: Response | Exception) -> None:
        if deliver := self._waiting.pop(number, None):
            deliver(response)
