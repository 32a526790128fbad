"""A kind of actor that does as its table says, for testing the launcher and commands as a user's kind meets them."""

import asyncio
import os
import time
from typing import Literal

import zspa
from zspa.kinds.actor import Measure, SiteActor, Status
from zspa.kinds.mistakes import WrongSetting, suggest
from zspa.kinds.settings import Duration, KindSettings, Settings, Size
from zspa.kinds.watched import WatchedThreads


class Part(Settings):
    name: str
    weight: int | list[int] = 1


class ToySettings(KindSettings):
    word: str = ""
    pause: Duration = 1
    room: Size = 1
    parts: tuple[Part, ...] = ()
    friend: str | None = None
    rounds: int = 0
    """How many rounds change something."""
    flaw: Literal["wrong", "unreachable", "dies", "deaf", "needy", "slow"] | None = None

    def partners(self):
        return [self.friend] if self.friend else []

    def check(self, site, name):
        if self.friend and self.friend not in site.residents:
            raise WrongSetting(("friend",), f"no such actor; {suggest(self.friend, site.residents)}")

    def build(self, place):
        return Toy(place, self)


class Toy(SiteActor):
    def __init__(self, place, settings):
        super().__init__(place)
        self.settings = settings
        self.rounds = []

    async def on_start(self):
        if self._file("broken").exists():
            raise zspa.Damaged("the toy is broken")

    async def on_stop(self):
        if self.settings.flaw == "deaf":
            time.sleep(100)

    @zspa.handler
    async def begin(self) -> None:
        print("chatter on standard output", flush=True)
        self._check()
        self._file("began").touch()
        self.start_task(self._obey())

    @zspa.handler
    async def drain(self) -> None:
        self._file("draining").touch()
        while self._file("in-hand").exists():
            await asyncio.sleep(0.02)
        self._file("drained").touch()

    @zspa.handler
    async def run_round(self, first: bool) -> bool:
        self._check()
        if self.settings.flaw == "unreachable":
            raise zspa.Unreachable("the toy shop is closed")
        if self.settings.flaw == "dies":
            os._exit(7)
        self.rounds.append(first)
        return len(self.rounds) <= self.settings.rounds

    @zspa.handler
    async def status(self) -> Status:
        if self.settings.flaw == "slow":
            await asyncio.sleep(0.3)
        details = {"word": self.settings.word, "rounds": self.rounds, "process": os.getpid(), "disk_bytes": 1_500_000}
        attention = ["wants a hug"] * (self.settings.flaw == "needy")
        measures = [Measure("hugs_total", 3, {"from whom": self.settings.word})] * 2
        return Status("playing", details, attention=attention, measures=measures)

    def _file(self, suffix):
        return self.place.site.base / f"{self.place.name}.{suffix}"

    async def _obey(self):
        """Does each of these, once, when a file of that name appears."""
        loop, thread = asyncio.get_running_loop(), WatchedThreads(1)
        deeds = {
            "blocks": lambda: time.sleep(100),
            "computes": lambda: self._compute(lambda: sum(range(10**6))),
            "thread-plods": lambda: thread.submit(self._compute, lambda: time.sleep(0.01)),
            "fumbles": lambda: loop.call_soon(int, self._file("word").read_text()),
            "crashes": lambda: {}[self._file("word").read_text()],
        }
        while True:
            await asyncio.sleep(0.05)
            for name in [name for name in deeds if self._file(name).exists()]:
                self._file(name).unlink()
                deeds[name]()

    def _compute(self, step):
        until = time.monotonic() + float(self._file("seconds").read_text())
        while time.monotonic() < until:
            step()
        self._file("finished").touch()

    def _check(self):
        if self.settings.flaw == "wrong":
            raise self.place.wrong(("parts", 1, "name"), "the shop has no such part")


def install(folder):
    """Make `folder`, once it is on the import path, offer the kind `toy`."""
    distribution = folder / "toy-1.dist-info"
    distribution.mkdir(parents=True)
    (distribution / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    (distribution / "entry_points.txt").write_text("[zspa.kinds]\ntoy = toy_kind:ToySettings\n")
    (folder / "toy_kind.py").symlink_to(__file__)
    return folder


def offer_to(site):
    site.env["PYTHONPATH"] = str(install(site.folder.with_name("plugins")))
