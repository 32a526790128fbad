"""A hub with ten thousand agents: its heartbeats against an empty handler's, and its page meanwhile."""

import asyncio
import itertools
import json
import sys
import time
from contextlib import suppress
from urllib.request import Request, urlopen

import psutil

from benchmarks.broker import ZSPA_NODE, resident_megabytes
from benchmarks.row import Figure, Row, cost
from benchmarks.trial import free_port

_TOKEN = "benchmark"
_CONNECTIONS = 32
_HEARTBEATS_EACH = 4
_PAGE_SECONDS = 2
_EMPTY_SERVER = """
import sys
from aiohttp import web

async def empty(request):
    return web.Response()

application = web.Application()
application.router.add_post("/hub/agents", empty)
web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), access_log=None)
"""


def ours(trial):
    port = free_port()
    (trial.folder / "zspa.toml").write_text(f'[hub.fleet]\nlisten = "127.0.0.1:{port}"\ntoken = "{_TOKEN}"\n')
    [hub] = psutil.Process(trial.start(ZSPA_NODE, "-c", "zspa.toml", "run", port=port).pid).children()
    [(rate, page_seconds)] = trial.together((_beat, port, trial.scaled(10_000), True))
    return {
        "heartbeats": rate,
        "the page's data": [1000 * each for each in page_seconds],
        "memory": resident_megabytes(hub),
    }


def empty_handler(trial):
    port = free_port()
    trial.start(sys.executable, "-c", _EMPTY_SERVER, port, port=port)
    return trial.together((_beat, port, trial.scaled(10_000), False))[0][0]


async def _beat(ready, port, agents, watched):
    requests = [_heartbeat(number) for number in range(agents)]
    await _send_all(port, iter(requests))
    page_seconds = []
    done = asyncio.Event()
    watchers = [asyncio.create_task(_watch(port, agents, page_seconds, done))] if watched else []
    started = time.monotonic()
    await _send_all(port, itertools.chain.from_iterable([requests] * _HEARTBEATS_EACH))
    rate = agents * _HEARTBEATS_EACH / (time.monotonic() - started)
    done.set()
    await asyncio.gather(*watchers)
    return rate, page_seconds


def _heartbeat(number):
    name = f"shop-{number}"
    told = {
        "serviceName": name,
        "instanceId": f"box-{number}",
        "callbackUrl": f"https://{name}.internal/",
        "heartbeatSeconds": 30,
        "version": "4.2.0",
        "owner": "retail",
        "tags": ["env:prod", f"region:{number % 12}"],
        "services": [{"name": "stock", "url": f"https://{name}.internal/stock"}],
    }
    body = json.dumps(told)
    return (
        f"POST /hub/agents HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {_TOKEN}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def _send_all(port, requests):
    """On bare streams: an HTTP client costs more than either server, and would make the two look alike."""

    async def send():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in requests:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]))
        writer.close()

    await asyncio.gather(*(send() for _ in range(_CONNECTIONS)))


async def _watch(port, agents, page_seconds, done):
    """As an open page does."""

    def look():
        started, headers = time.monotonic(), {"Authorization": f"Bearer {_TOKEN}"}
        with urlopen(Request(f"http://127.0.0.1:{port}/overview", headers=headers)) as response:
            assert json.load(response)["live"] == agents
        page_seconds.append(time.monotonic() - started)

    while not done.is_set():
        await asyncio.to_thread(look)
        with suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), _PAGE_SECONDS)


ROWS = [
    Row(
        "hub",
        "10,000 registered agents send four heartbeats each over 32 connections, with the hub's page open",
        [
            Figure("heartbeats", "req/s", ratio=0.5),
            cost("the page's data", "ms", bound=250),
            cost("memory", "MB"),
        ],
        ours,
        {"an empty aiohttp handler": empty_handler},
    )
]
