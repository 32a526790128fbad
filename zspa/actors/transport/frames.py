"""The frames of a connection. Each is the msgpack array `[version, kind, content]`; see docs/protocol.md."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Annotated, TypeVar

import msgspec

from zspa.errors import Error

VERSION = 1
PIECE_BYTES = 128 * 1024
"""Payloads travel in pieces, so that a large one neither looks like silence on a slow link nor holds up other peers."""
SHORT_PIECE_BYTES = 16 * 1024
"""For a link that has fallen silent, perhaps because a whole piece takes too long."""
MAX_FRAME_BYTES = PIECE_BYTES + 1024

Decoded = TypeVar("Decoded")
Token = Annotated[bytes, msgspec.Meta(max_length=16)]


class Malformed(Error, code="malformed"):
    """The other side broke the protocol, which costs it the connection."""


class Kind(IntEnum):
    DATA = 0
    PIECE = 1
    HELLO = 2
    WELCOME = 3
    GOODBYE = 4
    PING = 5
    PONG = 6
    RECEIPT = 7


class Hello(msgspec.Struct, array_like=True):
    service: Annotated[str, msgspec.Meta(max_length=32)]
    process: Token
    """Random for each run of a node, which tells a twin from a second connection."""
    dialer: Token
    """The same across one dialer's reconnections."""
    piece_bytes: Annotated[int, msgspec.Meta(ge=SHORT_PIECE_BYTES, le=PIECE_BYTES)] = PIECE_BYTES
    """For both ways."""


class Goodbye(msgspec.Struct, array_like=True):
    code: str
    text: str


class _Frame(msgspec.Struct, array_like=True, gc=False):
    version: int
    kind: int
    content: msgspec.Raw


encode = msgspec.msgpack.Encoder().encode
_FRAMES = msgspec.msgpack.Decoder(_Frame)
HELLOS = msgspec.msgpack.Decoder(Hello)
GOODBYES = msgspec.msgpack.Decoder(Goodbye)
_BYTES = msgspec.msgpack.Decoder(memoryview)


def decode(decoder: msgspec.msgpack.Decoder[Decoded], data: bytes | memoryview | msgspec.Raw) -> Decoded:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
        raise Malformed(f"a frame could not be read: {str(error)[:200]}") from None


def frame(kind: Kind, content: object = None) -> bytes:
    return encode((VERSION, kind, content))


def read_frame(data: memoryview) -> tuple[int, msgspec.Raw]:
    parsed = decode(_FRAMES, data)
    if parsed.version != VERSION:
        raise Malformed(f"protocol version {parsed.version} meets version {VERSION}; upgrade the older side")
    return parsed.kind, parsed.content


def split(payload: bytes, piece_bytes: int = PIECE_BYTES) -> Iterator[bytes]:
    """The frames that carry a payload: any number of pieces, then the data frame that ends it."""
    rest = memoryview(payload)
    while len(rest) > piece_bytes:
        yield frame(Kind.PIECE, rest[:piece_bytes])
        rest = rest[piece_bytes:]
    yield frame(Kind.DATA, rest)


class Assembly:
    """Puts a payload together again."""

    def __init__(self, limit_bytes: int) -> None:
        self.size = 0
        self._limit_bytes = limit_bytes
        self._pieces: list[memoryview] = []

    def add(self, content: msgspec.Raw) -> None:
        piece = decode(_BYTES, content)
        self.size += len(piece)
        if len(piece) < SHORT_PIECE_BYTES or self.size > self._limit_bytes:
            raise Malformed(f"a payload came in short pieces, or is larger than {self._limit_bytes} bytes")
        self._pieces.append(piece)

    def finish(self, content: msgspec.Raw) -> bytes | memoryview:
        last = decode(_BYTES, content)
        if not self._pieces:
            return last
        pieces, self._pieces, self.size = self._pieces, [], 0
        return b"".join([*pieces, last])
