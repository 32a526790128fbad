"""`/metrics` for Prometheus, and `/health`, from what each actor says in its status."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version

import msgspec
import psutil
from aiohttp import web
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from zspa.cli.diagnosis.health import status_of
from zspa.cli.reaching.operator import Operator
from zspa.cli.reaching.presence import Presence
from zspa.errors import Error
from zspa.kinds.actor import NO_ANSWER, Measure
from zspa.web.serving import bearer, call, only_this_machine

_Labels = tuple[tuple[str, str], ...]

_ANSWER_SECONDS = 8
"""Prometheus gives up after 10."""
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_HELP = {
    "build_info": "The version of zspa",
    "up": "Whether the actor runs and answers",
    "problems": "How many things are failing",
    "needs_a_person": "How many things need a person",
    "restarts_total": "How often its process died or failed to start",
    "process_resident_bytes": "Resident memory of its process",
    "process_cpu_seconds_total": "Processor time of its process",
    "process_open_descriptors": "Open files and sockets of its process",
}


class _Reading(msgspec.Struct, frozen=True):
    actor: str
    kind: str
    is_failing: bool
    needs_a_person: bool
    measures: list[Measure]


class _Readings:
    """Calls that come together share one round of questions, so that no caller can keep the actors busy."""

    def __init__(self, operator: Operator, actors: Sequence[str]) -> None:
        self._operator, self._actors = operator, actors
        self._round: asyncio.Future[list[_Reading]] | None = None

    async def take(self) -> list[_Reading]:
        if self._round is None or self._round.done():
            self._round = asyncio.gather(*map(self._read, self._actors))
        return await asyncio.shield(self._round)

    async def _read(self, actor: str) -> _Reading:
        configuration = self._operator.configuration
        presence = Presence(configuration.folder(actor))
        values: dict[str, float] = {"up": 0, "problems": 1, "needs_a_person": 0}
        own: list[Measure] = []
        with suppress(Error, TimeoutError):
            if presence.host is not None:
                status = await asyncio.wait_for(status_of(self._operator, actor), _ANSWER_SECONDS)
                values["up"], own = int(status.summary != NO_ANSWER), status.measures
                values |= {"problems": len(status.problems), "needs_a_person": len(status.attention)}
        values |= {"restarts_total": presence.standing.restarts, **_use_of(presence.host)}
        measures = [*(Measure(name, value) for name, value in values.items()), *own]
        return _Reading(
            actor, configuration.kinds[actor], values["problems"] > 0, values["needs_a_person"] > 0, measures
        )


def _use_of(pid: int | None) -> dict[str, float]:
    if pid:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            return {
                "process_resident_bytes": process.memory_info().rss,
                "process_cpu_seconds_total": sum(process.cpu_times()[:2]),
                "process_open_descriptors": process.num_fds(),
            }
    return {}


class _Families(Collector):
    def __init__(self, readings: list[_Reading], release: str) -> None:
        self._series: dict[tuple[str, _Labels], float] = {("build_info", (("version", release),)): 1}
        for reading in readings:
            for measure in reading.measures:
                labels = {_legal(name): text for name, text in measure.labels.items()}
                labels |= {"actor": reading.actor, "kind": reading.kind}
                # Prometheus refuses a series that comes twice.
                self._series.setdefault((_legal(measure.name), tuple(labels.items())), measure.value)

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for (name, labels), value in self._series.items():
            if name not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                about = _HELP.get(name) or name.removesuffix("_total").replace("_", " ").capitalize()
                families[name] = Metric(f"zspa_{name.removesuffix('_total')}", about, kind)
            families[name].add_sample(f"zspa_{name}", dict(labels), value)
        yield from families.values()


def _legal(name: str) -> str:
    return re.sub(r"^(?![A-Za-z])|[^A-Za-z0-9_]", "_", name)


def metrics_application(operator: Operator, actors: Sequence[str], token: str | None) -> web.Application:
    readings, release = _Readings(operator, actors), version("zspa")
    guard = bearer(token) if token else only_this_machine("[metrics]")

    async def metrics(request: web.Request) -> web.Response:
        registry = CollectorRegistry()
        registry.register(_Families(await readings.take(), release))
        return web.Response(body=generate_latest(registry), headers={"Content-Type": _TEXT_FORMAT})

    async def health(request: web.Request) -> web.Response:
        """It gives no reasons, since those may quote a record."""
        taken = await readings.take()
        actors = {reading.actor: _verdict([reading]) for reading in taken}
        failing = any(reading.is_failing for reading in taken)
        return web.json_response({"status": _verdict(taken), "actors": actors}, status=503 if failing else 200)

    application = web.Application()
    application.router.add_get("/metrics", call(guard, metrics))
    application.router.add_get("/health", call(guard, health))
    return application


def _verdict(readings: list[_Reading]) -> str:
    if any(reading.is_failing for reading in readings):
        return "failing"
    return "needs a person" if any(reading.needs_a_person for reading in readings) else "ok"
