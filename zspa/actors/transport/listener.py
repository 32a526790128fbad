"""The listening side: accepts connections and hands each to the service that it asks for."""

import asyncio
import logging
from collections.abc import Callable, Iterator

import msgspec
import zmq

from zspa.actors.transport import frames
from zspa.actors.transport.address import Endpoint
from zspa.actors.transport.frames import Assembly, Goodbye, Hello, Kind, Malformed
from zspa.actors.transport.gate import Gate
from zspa.actors.transport.service import Service, Session
from zspa.actors.transport.sockets import LoopSocket, Monitor
from zspa.actors.transport.tcp import HangUps, bind, descriptor_of
from zspa.errors import Error, Full, InUse, NotAdmitted, Unreachable
from zspa.identity.keys import Identity

log = logging.getLogger("zspa.transport")

MAX_CONNECTIONS = 1000
MAX_CONNECTIONS_PER_KEY = 32
_MAX_ASSEMBLING_BYTES = 128 * 2**20
_TICK_SECONDS = 5.0
# Patient, because a dialer whose loop is blocked sends no heartbeats. TCP itself reports a pulled cable sooner.
_SILENT_TICKS = 12
_TCP_TIMEOUT_MS = 10_000
_TWIN_SECONDS = 3.0


class Connection:
    """The listener's record of one dialer, and the `Link` that its service sees."""

    def __init__(self, listener: "Listener", route: bytes, key: str, descriptor: int, hello: Hello) -> None:
        self.route, self.key, self.descriptor = route, key, descriptor
        self.service, self.process, self.dialer = hello.service, hello.process, hello.dialer
        self.assembly = Assembly(listener.services[hello.service].max_payload_bytes)
        self.session: Session | None = None
        self.silent_ticks = 0
        self.challengers: list[Connection] = []
        """Other processes with our key, which wait to hear whether this one is alive."""
        self._listener, self._piece_bytes = listener, hello.piece_bytes

    def send(self, payload: bytes) -> None:
        for frame in frames.split(payload, self._piece_bytes):
            self._listener.send(self, frame)

    def close(self, reason: Error) -> None:
        self._listener.drop(self, reason)


class Listener:
    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        identity: Identity,
        endpoint: Endpoint,
        services: dict[str, Service],
        admits: Callable[[str], bool],
    ) -> None:
        self.services = services
        self._loop = asyncio.get_running_loop()
        self._connections: dict[bytes, Connection] = {}
        self._hanging_up = HangUps()
        self._broken: set[Connection] = set()
        self._assembling: set[Connection] = set()
        self._gate = Gate(context, admits)
        router = context.socket(zmq.ROUTER)
        Gate.guard(router, bytes(identity.curve_key))
        router.router_mandatory = True
        router.maxmsgsize = frames.MAX_FRAME_BYTES
        router.rcvhwm, router.sndhwm, router.backlog = 16, 4096, 1024
        router.tcp_maxrt, router.handshake_ivl = _TCP_TIMEOUT_MS, _TCP_TIMEOUT_MS
        router.tcp_keepalive, router.tcp_keepalive_idle, router.tcp_keepalive_intvl = 1, 5, 2
        self._monitor = Monitor(router, zmq.EVENT_DISCONNECTED, self._on_disconnect)
        self._router = LoopSocket(router, self._on_message)
        self._ticker = self._loop.call_later(_TICK_SECONDS, self._tick)
        try:
            self.endpoint = bind(router, endpoint)
        except Error:
            self.close()
            raise

    def connections(self, service: str) -> list[Connection]:
        return [each for each in self._connections.values() if each.service == service]

    def send(self, connection: Connection, frame: bytes) -> None:
        if self._connections.get(connection.route) is not connection or connection in self._broken:
            return
        if not self._router.send(connection.route, frame):
            # Nothing may follow a gap. The drop waits a turn, so that no service is re-entered while it sends.
            self._broken.add(connection)
            self._loop.call_soon(self.drop, connection, Unreachable("the connection was not being read"))

    def drop(self, connection: Connection, reason: Error | None) -> None:
        if self._connections.get(connection.route) is not connection:
            return
        del self._connections[connection.route]
        self._broken.discard(connection)
        self._assembling.discard(connection)
        if reason:
            self._hang_up(connection.route, connection.descriptor, reason)
        if connection.session:
            connection.session.closed()
        for challenger in connection.challengers:
            self._admit(challenger)

    def close(self) -> None:
        self._ticker.cancel()
        connections, self._connections = self._connections, {}
        for connection in connections.values():
            if connection.session:
                connection.session.closed()
        self._hanging_up.close()
        self._monitor.close()
        self._router.close(linger_ms=500)
        self._gate.close()

    def _on_message(self, message: list[zmq.Frame]) -> None:
        route, key = message[0].bytes, str(message[-1].get("User-Id"))
        connection = self._connections.get(route)
        if connection and connection.key != key:
            # Routing ids are the dialer's choice, so this is somebody else in a dead connection's place.
            self.drop(connection, None)
            connection = None
        try:
            if len(message) != 2:
                raise Malformed("a message must be a single frame")
            kind, content = frames.read_frame(message[1].buffer)
            if connection:
                self._on_frame(connection, kind, content)
            elif kind != Kind.HELLO:
                raise Unreachable("the connection was reset")
            elif route not in self._hanging_up:
                self._on_hello(route, key, descriptor_of(message[1]), frames.decode(frames.HELLOS, content))
        except Error as error:
            if isinstance(error, Malformed):
                log.warning("closed a connection of %s: %s", key, error)
            if connection:
                self.drop(connection, error)
            else:
                self._hang_up(route, descriptor_of(message[-1]), error)

    def _on_frame(self, connection: Connection, kind: int, content: msgspec.Raw) -> None:
        connection.silent_ticks = 0
        if kind == Kind.DATA and connection.session:
            self._assembling.discard(connection)
            connection.session.receive(connection.assembly.finish(content))
        elif kind == Kind.PIECE and connection.session:
            self._add_piece(connection, content)
        elif kind == Kind.PING:
            self.send(connection, frames.frame(Kind.PONG))
        elif kind == Kind.PONG:
            while connection.challengers:
                reason = InUse(f"another running process uses the identity {connection.key}; was its folder copied?")
                self.drop(connection.challengers.pop(), reason)
        else:
            raise Malformed(f"a frame of kind {kind} is not expected here")

    def _add_piece(self, connection: Connection, content: msgspec.Raw) -> None:
        connection.assembly.add(content)
        self._assembling.add(connection)
        # One key's payloads count double, so that it cannot take all of the room.
        taken = sum(each.assembly.size * (1 + (each.key == connection.key)) for each in self._assembling)
        if taken > max(_MAX_ASSEMBLING_BYTES, 2 * connection.assembly.size):
            raise Unreachable("too many large messages are arriving at once")
        # On a slow link the dialer's pings and questions are stuck behind its own payload.
        self.send(connection, frames.frame(Kind.RECEIPT))

    def _on_hello(self, route: bytes, key: str, descriptor: int, hello: Hello) -> None:
        if hello.service not in self.services:
            raise Unreachable(f"that node does not serve {hello.service!r} now")
        # A descriptor is reused, so its previous user's end must be seen first.
        self._monitor.drain()
        connection = Connection(self, route, key, descriptor, hello)
        for earlier in list(self._siblings(connection)):
            if earlier.dialer == hello.dialer:
                self.drop(earlier, Unreachable("the connection was replaced"))
        if len(self._connections) >= MAX_CONNECTIONS:
            raise Full(f"that node has its limit of {MAX_CONNECTIONS} connections")
        shared = self.services[hello.service].is_shared(key)
        if not shared and len(list(self._siblings(connection))) >= MAX_CONNECTIONS_PER_KEY:
            raise Full(f"the key {key} has its limit of {MAX_CONNECTIONS_PER_KEY} connections")
        self._connections[route] = connection
        self._admit(connection)

    def _admit(self, connection: Connection) -> None:
        if self._connections.get(connection.route) is not connection:
            return
        service = self.services.get(connection.service)
        if not service or not service.admits(connection.key):
            self.drop(connection, NotAdmitted(f"the key {connection.key} is not admitted there"))
            return
        twins = (each for each in self._siblings(connection) if each.session and each.process != connection.process)
        if not service.is_shared(connection.key) and (twin := next(twins, None)):
            self._challenge(twin, connection)
            return
        self.send(connection, frames.frame(Kind.WELCOME))
        try:
            connection.session = service.accept(connection)
        except Error as error:
            self.drop(connection, error)

    def _challenge(self, holder: Connection, newcomer: Connection) -> None:
        """A restart after a power cut looks like a twin. Only whether the holder still answers tells them apart."""

        def evict_if_silent() -> None:
            if newcomer in holder.challengers:
                self.drop(holder, Unreachable("another process took over this identity"))

        holder.challengers.append(newcomer)
        self.send(holder, frames.frame(Kind.PING))
        self._loop.call_later(_TWIN_SECONDS, evict_if_silent)

    def _siblings(self, connection: Connection) -> Iterator[Connection]:
        return (each for each in self.connections(connection.service) if each.key == connection.key)

    def _on_disconnect(self, event: int, descriptor: int) -> None:
        for connection in [each for each in self._connections.values() if each.descriptor == descriptor]:
            self.drop(connection, None)

    def _tick(self) -> None:
        # Silence is counted in our own ticks, so neither a jump of the clock nor a stall here is blamed on a peer.
        self._ticker = self._loop.call_later(_TICK_SECONDS, self._tick)
        for connection in list(self._connections.values()):
            connection.silent_ticks += 1
            if connection.silent_ticks > _SILENT_TICKS:
                self.drop(connection, Unreachable("the connection was silent for a minute"))

    def _hang_up(self, route: bytes, descriptor: int, reason: Error) -> None:
        if route in self._hanging_up:
            return
        if not self._router.send(route, frames.frame(Kind.GOODBYE, Goodbye(reason.code, str(reason)))):
            return
        if all(each.descriptor != descriptor for each in self._connections.values()):
            self._hanging_up.add(route, descriptor, self.endpoint.port)
