"""A TCP relay on loopback that a test can cut, freeze, slow down or make one-way."""

import asyncio
from contextlib import asynccontextmanager, suppress

from zspa.actors.transport.address import Address, Endpoint


class Relay:
    def __init__(self, target):
        self.target = target
        self.drops_answers = self.frozen = False
        self.bytes_per_second = None
        self.connections = 0
        self._writers = set()

    def redirect(self, address):
        """The same address or invitation, through the relay."""
        return str(Address.parse(address)._replace(endpoint=Endpoint("127.0.0.1", self.port)))

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()

    async def serve(self, reader, writer):
        self.connections += 1
        self._writers.add(writer)
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(*self.target)
            self._writers.add(far_writer)
            await asyncio.gather(self._pump(reader, far_writer, False), self._pump(far_reader, writer, True))
        writer.close()

    async def _pump(self, reader, writer, is_answer):
        with suppress(OSError):
            while data := await reader.read(min(2**16, (self.bytes_per_second or 2**24) // 20)):
                if not (self.frozen or (is_answer and self.drops_answers)):
                    writer.write(data)
                if self.bytes_per_second:
                    await asyncio.sleep(len(data) / self.bytes_per_second)
        if not self.frozen:
            writer.close()


@asynccontextmanager
async def relay_to(address):
    relay = Relay(Address.parse(address).endpoint)
    server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    relay.port = server.sockets[0].getsockname()[1]
    try:
        yield relay
    finally:
        server.close()
        relay.cut()
