"""One node's sockets."""

import os
from collections.abc import Callable
from functools import cached_property
from weakref import WeakSet

import zmq

from zspa.actors.transport.address import Address, Endpoint
from zspa.actors.transport.dialer import Dialer
from zspa.actors.transport.frames import Hello
from zspa.actors.transport.listener import Listener
from zspa.actors.transport.service import Client, Service
from zspa.errors import Error, InUse, NotAdmitted, Unreachable
from zspa.identity.keys import Identity


class Transport:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._process = os.urandom(16)
        self._services: dict[str, Service] = {}
        self._withdrawn: dict[str, Service] = {}
        self._dialers: WeakSet[Dialer] = WeakSet()
        self._listener: Listener | None = None

    @cached_property
    def _context(self) -> zmq.Context[zmq.Socket[bytes]]:
        # A context has one gate, so nodes cannot share one. A node that stays within its process never needs it.
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        context.set(zmq.MAX_SOCKETS, 8192)
        # Until glibc has once freed a block this large, it shrinks its heap after each payload and faults it in again.
        bytes(2 * 2**20)
        return context

    def listen(self, endpoint: Endpoint) -> Endpoint:
        """Returns the endpoint with the port that was taken, which differs if it asked for port 0."""
        self._listener = Listener(self._context, self._identity, endpoint, self._services, self._admits)
        return self._listener.endpoint

    def serve(self, name: str, service: Service) -> None:
        if self._services.setdefault(name, service) is not service:
            raise InUse(f"this node already serves {name!r}; use a node of its own for the second")

    def withdraw(self, name: str) -> None:
        self._withdrawn[name] = self._services.pop(name)
        self.disconnect(name, Unreachable("it is stopping"))

    def disconnect(self, service: str, reason: Error, key: str | None = None) -> None:
        """Close a service's connections: all, or those of one key."""
        for connection in self._listener.connections(service) if self._listener else []:
            if key in (None, connection.key):
                connection.close(reason)

    def expel(self, service: str, key: str) -> None:
        """The gate is passed once per connection, so a key that is no longer admitted must also be shown out."""
        self.disconnect(service, NotAdmitted(f"the key {key} is no longer admitted"), key)

    def dial(
        self, service: str, locate: Callable[[], Address], client: Client, identity: Identity | None = None
    ) -> Dialer:
        """Connect to whatever address `locate` gives at each attempt, until the dialer is closed."""
        hello = Hello(service, self._process, os.urandom(16))
        dialer = Dialer(self._context, identity or self._identity, hello, locate, client)
        self._dialers.add(dialer)
        return dialer

    def close(self) -> None:
        for dialer in self._dialers:
            dialer.close()
        if self._listener:
            self._listener.close()
        if "_context" in vars(self):
            self._context.term()

    def _admits(self, key: str) -> bool:
        # Those who belong to a service that has stopped must hear that, and not that they are strangers.
        return any(service.admits(key) for service in (self._withdrawn | self._services).values())
