"""The connecting side: keeps one connection to a service, and knows why it has none."""

import asyncio
import logging
import math
import os
import random
import sys
from collections.abc import Callable

import zmq

from zspa.actors.transport import frames
from zspa.actors.transport.address import Address
from zspa.actors.transport.frames import Assembly, Hello, Kind, Malformed
from zspa.actors.transport.service import Client
from zspa.actors.transport.sockets import LoopSocket, Monitor
from zspa.errors import Error, NotAdmitted, Unreachable, WrongKey
from zspa.identity.keys import Identity, parse_public_key

log = logging.getLogger("zspa.transport")

TICK_SECONDS = 1.0
_PING_TICKS = 3
_SILENT_TICKS, _MOST_SILENT_TICKS = 10, 50
_TICKS_TO_TRUST_THE_LINK = 300
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.02, 2.0
# A listener that dies in the middle of a handshake looks like a wrong key, once. One that has only just taken its port
# may not know yet whom it admits.
_HANDSHAKES_TO_BLAME_A_KEY = 3
_FAILED_HANDSHAKE = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_ENDINGS = zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | _FAILED_HANDSHAKE


class Dialer:
    """Heartbeats and reconnection are done here: libzmq's own can abort the process, and give up after a refusal."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        identity: Identity,
        hello: Hello,
        locate: Callable[[], Address],
        client: Client,
    ) -> None:
        self.identity = identity
        self.connected = False
        self.problem: Error | None = None
        """Why the last attempt failed. None while connected, and until an attempt has an outcome."""
        self.refused = False
        """Whether `problem` is an answer, which waiting is unlikely to change."""
        self.piece_at = -math.inf
        """When a piece of a large payload last crossed this connection, either way: it is slow, but it moves."""
        self._resting = False
        self._context, self._hello, self._locate, self._client = context, hello, locate, client
        self._loop = asyncio.get_running_loop()
        self._socket: LoopSocket | None = None
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._failed_handshakes = 0
        self._patience_ticks = _SILENT_TICKS
        self._proven: Address | None = None
        self._timer: asyncio.Handle = self._loop.call_soon(self._dial)

    def send(self, payload: bytes) -> None:
        """Lost without a word when there is no connection: a protocol counts on its own confirmations only."""
        if self._socket and self.connected:
            self._mute_ticks = 0
            for frame in frames.split(payload, self._hello.piece_bytes):
                self._socket.send(frame)

    def ask_again(self) -> None:
        """Try at once after a rest or a refusal, since whoever refused may have changed their mind."""
        if self.refused or self._resting:
            self.redial()

    def rest(self) -> None:
        """Stop trying until `ask_again`."""
        self.close()
        self._resting = True

    def redial(self) -> None:
        self.close()
        self.problem, self.refused, self._resting = None, False, False
        self._timer = self._loop.call_soon(self._dial)

    def close(self) -> None:
        self._timer.cancel()
        self.connected, self.piece_at = False, -math.inf
        if self._socket:
            self._monitor.close()
            self._socket.close()
            self._socket = None

    def _dial(self) -> None:
        try:
            self._address = self._locate()
            self._connect()
        except Error as error:
            self._fail(error)
        except zmq.ZMQError as error:
            self._fail(Unreachable(f"cannot connect to {self._address.endpoint}: {error.strerror}"))

    def _connect(self) -> None:
        # A new socket and routing id each time, so that nothing queued for an old connection leaks into this one.
        dealer = self._context.socket(zmq.DEALER)
        dealer.routing_id = b"z" + os.urandom(15)
        dealer.curve_serverkey = parse_public_key(self._address.key)
        dealer.curve_publickey = self.identity.public.curve_key
        dealer.curve_secretkey = bytes(self.identity.curve_key)
        dealer.maxmsgsize = frames.MAX_FRAME_BYTES
        dealer.sndhwm, dealer.reconnect_ivl = 0, 60_000
        dealer.ipv6 = ":" in self._address.endpoint.host
        try:
            self._monitor = Monitor(dealer, _ENDINGS, self._on_event)
        except zmq.ZMQError:
            dealer.close()
            raise
        self._socket = LoopSocket(dealer, self._on_message)
        self._assembly = Assembly(sys.maxsize)
        self._silent_ticks = self._mute_ticks = self._age_ticks = 0
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        dealer.connect(f"tcp://{self._address.endpoint}")
        may_be_slow = self._patience_ticks > _SILENT_TICKS
        self._hello.piece_bytes = frames.SHORT_PIECE_BYTES if may_be_slow else frames.PIECE_BYTES
        self._socket.send(frames.frame(Kind.HELLO, self._hello))

    def _on_event(self, event: int, value: int) -> None:
        socket, where = self._socket, self._address.endpoint
        assert socket
        # A goodbye that arrived just before the end knows the reason better.
        socket.drain()
        if self._socket is not socket:
            return
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            key = self.identity.public.public_key
            self._blame(NotAdmitted(f"{where} does not admit our key {key}; have it allowed or invited there"))
        elif event & _FAILED_HANDSHAKE:
            self._blame(WrongKey(f"what answers at {where} does not hold the key {self._address.key}; get its address"))
        elif self.connected:
            self._fail(Unreachable(f"the connection to {where} was lost"))
        else:
            self._fail(Unreachable(f"nobody answers at {where}; check that it runs, and the host and port"))

    def _blame(self, problem: WrongKey | NotAdmitted) -> None:
        self._failed_handshakes += 1
        if self._failed_handshakes < _HANDSHAKES_TO_BLAME_A_KEY:
            self.close()
            self._timer = self._loop.call_later(_FIRST_RETRY_SECONDS, self._dial)
        else:
            self._fail(problem)

    def _on_message(self, message: list[zmq.Frame]) -> None:
        self._silent_ticks = 0
        try:
            kind, content = frames.read_frame(message[0].buffer)
            if kind == Kind.DATA and self.connected:
                self._client.receive(self._assembly.finish(content))
            elif kind == Kind.PIECE and self.connected:
                self._assembly.add(content)
                self.piece_at = self._loop.time()
            elif kind == Kind.RECEIPT:
                self.piece_at = self._loop.time()
            elif kind == Kind.PING and self._socket:
                self._socket.send(frames.frame(Kind.PONG))
            elif kind == Kind.WELCOME and not self.connected:
                self._on_welcome()
            elif kind == Kind.GOODBYE:
                goodbye = frames.decode(frames.GOODBYES, content)
                self._fail(Error.from_code(goodbye.code, f"{self._address.endpoint}: {goodbye.text}"))
            elif kind != Kind.PONG:
                raise Malformed(f"a frame of kind {kind} is not expected here")
        except Malformed as error:
            self._fail(Malformed(f"{self._address.endpoint}: {error}"))

    def _on_welcome(self) -> None:
        self.connected, self.problem, self.refused = True, None, False
        self._failed_handshakes, self._proven = 0, self._address
        self._client.opened()

    def _tick(self) -> None:
        # Silence is counted in our own ticks, so neither a jump of the clock nor a stall here is blamed on the peer.
        assert self._socket
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)
        self._silent_ticks += 1
        self._mute_ticks += 1
        self._age_ticks += 1
        if self.connected:
            self._retry_seconds = _FIRST_RETRY_SECONDS
        if self._age_ticks == _TICKS_TO_TRUST_THE_LINK:
            self._patience_ticks = _SILENT_TICKS
        if self._silent_ticks > (self._patience_ticks if self.connected else _SILENT_TICKS):
            if self.connected:
                # The link may just be so slow that one piece takes this long, and would then never get through.
                self._patience_ticks = min(2 * self._patience_ticks, _MOST_SILENT_TICKS)
            self._fail(Unreachable(f"{self._address.endpoint} has stopped answering; check it and the network"))
        elif self.connected and max(self._silent_ticks, self._mute_ticks) >= _PING_TICKS:
            self._mute_ticks = 0
            self._socket.send(frames.frame(Kind.PING))

    def _fail(self, problem: Error) -> None:
        self.close()
        if isinstance(problem, WrongKey):
            # A tunnel with nothing behind it also fails handshakes, so a key that once worked gets time.
            self.refused = self._proven != self._address
        elif isinstance(problem, Unreachable):
            self.refused, self._failed_handshakes = False, 0
        else:
            self.refused = True
        self.problem = problem
        log.debug("no connection: %s", problem)
        self._timer = self._loop.call_later(self._retry_seconds * random.uniform(0.5, 1), self._dial)
        self._retry_seconds = min(self._retry_seconds * 1.5, _LAST_RETRY_SECONDS)
        self._client.closed()
