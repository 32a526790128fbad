"""`[actor.NAME]`: a user's class as `zspa-node` runs it."""

import asyncio
import os
import signal

import pytest

import zspa
from tests.forked import run_forked
from tests.sites import example, free_port
from zspa.cli.file.configuration import Configuration
from zspa.custom.making import maker_of
from zspa.kinds.site import Place

APP = """
import asyncio, os, pathlib, time, zspa

class Echo(zspa.Actor):
    def __init__(self, notes: pathlib.Path, word: str = "plain", times: int = 1):
        self.notes, self.word = notes, word * times

    async def on_start(self):
        self.notes.touch()
        self.every(0, asyncio.sleep, 0.002)

    @zspa.handler
    def status(self):
        return self.word, os.getpid()

    @zspa.handler
    async def crash(self):
        raise KeyError("worn out")

    @zspa.handler
    async def note(self, text):
        await asyncio.sleep(0.01)
        with self.notes.open("a") as file:
            print(text, file=file)

class Stuck(zspa.Actor):
    async def on_start(self):
        self.node.patience = 0.01
        self.after(0, time.sleep, 3600)

class Greeter(zspa.Actor):
    def __init__(self, friend: str = ""):
        self.friend = friend

    async def on_start(self):
        if self.friend:
            await self.greet(self.friend)

    async def greet(self, name):
        await self.node.ref(name).tell("greeted", self.ref.name)

    @zspa.handler
    async def greeted(self, name):
        print(f"{self.ref.name} was greeted by {name}", flush=True)
        if not self.friend:
            await self.greet(name)

class Ledger(zspa.Actor):
    async def on_start(self):
        self.node.patience = 0.01

    @zspa.handler
    async def book(self):
        await asyncio.sleep(0.3)
        print("booked", flush=True)

class Clerk(zspa.Service):
    async def answer(self, request):
        print("in hand", flush=True)
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.3)
        await self.node.ref("ledger").tell("book")
        return "done"

class Customer(zspa.Actor):
    async def on_start(self):
        self.start_task(self.node.caller().call("clerk", "", client="one"))

class Dawdler(zspa.Actor):
    async def figures(self):
        return {}

class Front(zspa.Actor):
    async def on_start(self):
        self.echo = self.node.ref("echo")
        await self.echo.ask("status")

    @zspa.handler
    async def relay(self, name):
        return await self.echo.ask(name)

    @zspa.handler
    async def misuse(self, what):
        {"ref": lambda: self.node.ref("fleet"), "domain": self.node.domain, "caller": self.node.caller}[what]()
"""


def test_the_example_of_the_manual_reaches_a_service_a_neighbour_and_the_broker(site):
    site.configure(example("docs/actors.md", "toml"))
    (site.folder / "app.py").write_text(example("docs/actors.md", "python", 3))
    launcher = site.run()
    launcher.wait_for("ticket 101")
    launcher.wait_for("now at 101")
    [status] = site.json("status", "counter")
    assert (status["details"]["total"], status["details"]["restarts"]) == (101, 0)
    assert (launcher.stop(), "Traceback" in launcher.stderr) == (0, False)


async def test_a_name_outlasts_crashes_of_the_class_and_of_its_process(site):
    site.execute, port = run_forked, free_port()
    async with zspa.Node() as visitor, zspa.Node() as stranger:
        site.configure(f"""
            [hub.fleet]
            listen = "127.0.0.1:{port}"
            token = "a-token-that-is-long-enough"
            [registration]
            hub_url = "http://127.0.0.1:{port}"
            token = "a-token-that-is-long-enough"
            [actor.front]
            class = "app:Front"
            allow = ["{visitor.public_key}"]
            [actor.echo]
            class = "app:Echo"
            settings = {{ notes = "notes", word = "ha", times = 2 }}
            restart = {{ limit = 1, delay = "1ms" }}
            allow = ["{visitor.public_key}"]
        """)
        (site.folder / "app.py").write_text(APP)
        launcher = site.run()

        async def find(name):
            while True:
                try:
                    return await visitor.resolve(name, f"http://127.0.0.1:{port}", token="a-token-that-is-long-enough")
                except zspa.NotFound:
                    await asyncio.sleep(0.05)

        async def crash():
            with pytest.raises(zspa.ActorFailed, match="worn out"):
                await front.ask("relay", "crash")

        front = await find("front")
        assert await front.ask("relay", "status") == ("haha", first := site.pid("echo"))
        with pytest.raises(zspa.NotAdmitted):
            await stranger.ref(front.address).ask("relay", "status")
        for what, advice in {"ref": "no handlers", "domain": "`publish`", "caller": "callers.front"}.items():
            with pytest.raises(zspa.ActorFailed, match=advice):
                await front.ask("misuse", what)

        await crash()
        assert await front.ask("relay", "status") == ("haha", first)
        await crash()
        launcher.wait_for("echo is running again")
        assert await front.ask("relay", "status") == ("haha", site.pid("echo")) != ("haha", first)

        [status] = site.json("status", "echo", status=None)
        echo = visitor.ref(status["details"]["address"])
        for number in range(100):
            await echo.tell("note", number)
        killed, stopped = asyncio.ensure_future(front.ended(lost_after=0.1)), asyncio.ensure_future(echo.ended())
        while not (site.folder / "notes").read_text():
            await asyncio.sleep(0.01)
        os.kill(site.pid("front"), signal.SIGKILL)
        assert (await killed).reason == "lost"
        assert "worn out" not in launcher.stderr.replace('raise KeyError("worn out")', "")
        assert await asyncio.to_thread(launcher.stop) == 0
        assert (await stopped).reason == "stopped"
        assert (site.folder / "notes").read_text().split() == list(map(str, range(100)))


def test_a_stopped_actor_runs_none_of_its_code_and_a_busy_timer_does_not_hold_up_a_single_run(site):
    site.execute = run_forked
    site.configure('[actor.echo]\nclass = "app:Echo"\nsettings.notes = "notes"')
    (site.folder / "app.py").write_text(APP)
    assert site.json("status")[0]["summary"] == "app:Echo"
    assert not (site.folder / "notes").exists()
    site.node("run", "--once")
    assert (site.folder / "notes").exists()


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('class = "Echo"', 'actor.it.class: write "module:Class"'),
        ('class = "own_app:Ecko"', "actor.it.class: cannot load own_app:Ecko"),
        ('class = "pathlib:Path"', "is no actor; derive it from zspa.Actor"),
        ('class = "own_app:Dawdler"', "figures must not wait"),
        ('class = "own_app:Echo"', "actor.it.settings.notes: is missing"),
        ('class = "own_app:Echo"\nsettings = { notes = "n", wrod = "a" }', "settings.wrod: unknown key; did you mean"),
        ('class = "own_app:Echo"\nsettings = { notes = "n", times = "x" }', "settings.times: must be a whole number"),
        ('class = "own_app:Echo"\nrestart = "always"', "actor.it.restart: must be true, or a table"),
        ('class = "own_app:Echo"\nallow = ["me"]', r"actor.it.allow\[1\]"),
    ],
)
def test_a_wrong_table_names_its_key(site, monkeypatch, table, complaint):
    monkeypatch.syspath_prepend(site.folder)
    site.configure(f"[actor.it]\n{table}")
    (site.folder / "own_app.py").write_text(APP)
    with pytest.raises(zspa.ConfigError, match=complaint):
        configuration = Configuration(site.file)
        settings = configuration.settings("it")
        maker_of(Place(configuration.site, "it", ""), settings.class_, settings.settings)


def test_dates_and_infinity_reach_the_class_as_the_file_has_them(site):
    site.configure('[actor.it]\nclass = "app:It"\nsettings = { since = 2024-01-02, limit = inf }')
    (site.folder / "app.py").write_text(
        "import zspa\nclass It(zspa.Actor):\n  def __init__(self, since, limit: float): print([since, limit])"
    )
    assert "[datetime.date(2024, 1, 2), inf]" in site.node("run", "--once").stderr


def test_an_actor_that_hangs_on_one_message_is_started_again(site):
    site.configure('[actor.it]\nclass = "app:Stuck"\ntimeout = "200ms"')
    (site.folder / "app.py").write_text(APP)
    launcher = site.run()
    launcher.wait_for("app:Stuck has been on one message or hook for 0.2 s")
    launcher.wait_for("it is running again")


def test_on_sigterm_an_actor_outlasts_the_requests_in_hand_and_finishes_its_message(site):
    site.configure("""
        [broker.plant]
        [actor.ledger]
        class = "app:Ledger"
        [actor.customer]
        class = "app:Customer"
        [service.clerk]
        class = "app:Clerk"
        [router.bus]
        callers.customer.services = ["clerk"]
    """)
    (site.folder / "app.py").write_text(APP)
    launcher = site.run()
    launcher.wait_for("in hand")
    launcher.process.send_signal(signal.SIGTERM)
    (site.folder / "go").touch()
    assert (launcher.wait(), "booked" in launcher.stderr) == (0, True)


def test_a_reload_introduces_a_newcomer_to_an_actor_that_runs_on(site):
    site.configure(first := '[actor.old]\nclass = "app:Greeter"\n')
    (site.folder / "app.py").write_text(APP)
    launcher = site.run()
    process = site.pid("old")
    site.configure(f'{first}[actor.new]\nclass = "app:Greeter"\nsettings.friend = "old"')
    launcher.process.send_signal(signal.SIGHUP)
    launcher.wait_for("old was greeted by new")
    launcher.wait_for("new was greeted by old")
    assert site.pid("old") == process


def test_why_an_actor_cannot_start_is_told_though_it_names_a_file_that_is_not_utf8(site):
    (site.folder / "reader.py").write_text(
        "import os, zspa\n"
        "class Reader(zspa.Actor):\n"
        "    async def on_start(self):\n"
        "        raise ValueError(os.fsdecode(b'caf\\xe9.csv is empty'))\n"
    )
    site.configure("[actor.reader]\nclass = 'reader:Reader'")
    assert "caf\\udce9.csv is empty" in site.node("run", "--log-records", status=1).stderr
