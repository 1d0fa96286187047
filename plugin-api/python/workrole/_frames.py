"""Messages to and from the program: four little-endian bytes of length, and then JSON."""

from collections.abc import Callable, Iterator
from typing import Any

from ._values import encode

Message = dict[str, Any]

_MESSAGE_BYTES = 64 << 20


def truncated(text: object) -> str:
    """The host reads no lone surrogate, and keeps no more than this."""
    return str(text)[: 16 << 10].encode(errors="backslashreplace").decode()


def framed(message: Message) -> bytes:
    """It has only dicts, lists and scalars."""
    # Python's escape of a lone surrogate is also JSON's.
    body = encode(message).encode(errors="backslashreplace")
    if len(body) > _MESSAGE_BYTES:
        raise ValueError("it exceeds 64 MiB; keep large data elsewhere, and enqueue many jobs in several calls")
    return with_length(body)


def with_length(body: bytes) -> bytes:
    return len(body).to_bytes(4, "little") + body


def read_frame(read: Callable[[int], bytes]) -> bytes | None:
    """From a stream that has one message at a time. `None` if the other end has hung up."""
    frame = b""
    while chunk := read(4096):
        frame += chunk
        if len(frame) == 4 + int.from_bytes(frame[:4], "little"):
            return frame[4:]
    return None


def read_frames(read: Callable[[int], bytes]) -> Iterator[list[bytes]]:
    """The messages that have arrived together, until the other end hangs up."""
    buffer = bytearray()
    while chunk := read(1 << 16):
        buffer += chunk
        start, messages = 0, []
        while (end := start + 4 + int.from_bytes(buffer[start : start + 4], "little")) <= len(buffer):
            messages.append(bytes(buffer[start + 4 : end]))
            start = end
        del buffer[:start]
        yield messages
