"""What a site tells the outside while it runs: its log, its metrics and its health."""

import json
import signal

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests import installed, toy
from tests.sites import PATIENCE_SECONDS, free_port, wait_until

SECRET = "Zebedee"
FAULTY = """
[broker.bus]

[agent.export]
solution = "csv:people.csv"
publish = [{ object = "Person", topic = "people", table = "people", key = "name", fields = ["town"] }]

[agent.app]
solution = "python:app:App"
publish = [{ object = "Note", topic = "notes", table = "notes", key = "id", fields = ["text"] }]
"""
APP = f"""
import zspa

class App(zspa.SimpleConnector):
    def rows(self, table, columns):
        yield {{"id": int("{SECRET.lower()}".title())}}
"""


def test_a_json_log_tells_of_failures_without_the_records_that_caused_them(site):
    toy.offer_to(site)
    site.configure(FAULTY + "[toy.a]")
    (site.folder / "people.csv").write_text(f"name,town\n{SECRET},Bath\n{SECRET},Wells\n")
    (site.folder / "app.py").write_text(APP)
    (site.folder / "a.word").write_text(SECRET)
    launcher = site.start("run", "--log-format", "json", "--log-level", "debug")
    launcher.wait_for("ready")
    (site.folder / "a.fumbles").touch()
    for said in "capturing notes: ValueError", "Exception in callback":
        launcher.wait_for(said)
    (site.folder / "a.crashes").touch()
    launcher.wait_for("a: failed with KeyError")
    wait_until(lambda: SECRET in site.node("held", "list", "export").stdout)
    assert launcher.stop() == 0

    assert SECRET not in launcher.stderr
    entries = [json.loads(line) for line in launcher.stderr.splitlines() if line != "chatter on standard output"]
    assert all(entry.keys() >= {"time", "level", "actor", "message"} for entry in entries)
    assert any(entry["actor"] == "a" and "in _obey" in entry.get("traceback", "") for entry in entries)

    site.env["ZSPA_LOG_RECORDS"] = "1"
    site.start("run", "app").wait_for(SECRET)


def test_what_keeps_an_actor_from_starting_is_logged_without_the_record_that_caused_it(site):
    site.configure("[actor.till]\nclass = 'till:Till'")
    (site.folder / "till.py").write_text(
        f"import zspa\nclass Till(zspa.Actor):\n  async def on_start(self): int({SECRET.lower()!r}.title())"
    )
    said = site.node("run", status=1).stderr
    assert "could not start: ValueError: [hidden without --log-records] (till.py, line 3)" in said
    assert SECRET not in said
    assert SECRET in site.node("run", "--log-records", status=1).stderr


def test_no_password_is_logged_even_with_records(site):
    installed.module("psycopg")
    closed, publish = free_port(), '[{ object = "A", topic = "a", table = "a", key = "id", fields = ["b"] }]'
    site.env["PASSWORD"] = SECRET
    site.configure(f"""
        [agent.sql]
        solution = "postgresql://zspa:${{env:PASSWORD}}@127.0.0.1:{closed}/crm"
        publish = {publish}
        [agent.rest]
        solution = "http://zspa:${{env:PASSWORD}}@127.0.0.1:{closed}/api?key=${{env:PASSWORD}}"
        publish = {publish}
    """)
    launcher = site.start("run", "--log-level", "debug", "--log-records")
    for actor in "sql", "rest":
        launcher.wait_for(f"{actor}: capturing a: ")
    assert SECRET not in launcher.stderr


def test_a_wrong_file_is_told_of_in_json_too(site):
    site.configure("[broker.bus]\nport = 1")
    entry = json.loads(site.node("run", "--log-format", "json", status=2).stderr)
    assert (entry["level"], "broker.bus.port: unknown key" in entry["message"]) == ("error", True)


def samples(response):
    assert response.status_code == 200
    families = text_string_to_metric_families(response.text)
    return [(sample.name, sample.labels, sample.value) for family in families for sample in family.samples]


def test_metrics_and_health_follow_the_actors_and_a_reload(site):
    toy.offer_to(site)
    port, word = free_port(), 'a "quoted"\\ word\n} 1'
    text = f"[toy.a]\nword = {json.dumps(word)}\n[toy.b]\nflaw = 'needy'\n[metrics]\nlisten = '127.0.0.1:{port}'\n"
    site.configure(text)
    launcher = site.run()
    assert len(psutil.Process(launcher.process.pid).children()) == 2
    a = {"actor": "a", "kind": "toy"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_SECONDS, trust_env=False) as client:
        found = samples(client.get("/metrics"))
        assert ("zspa_up", a, 1) in found
        assert found.count(("zspa_hugs_total", a | {"from_whom": word}, 3)) == 1
        health = client.get("/health")
        assert (health.status_code, health.json()["actors"]) == (200, {"a": "ok", "b": "needs a person"})
        assert client.get("/metrics", headers={"Host": "elsewhere.example"}).status_code == 403

        (site.folder / "a.broken").touch()
        psutil.Process(site.pid("a")).kill()
        launcher.wait_for("the toy is broken")
        health = client.get("/health")
        assert (health.status_code, health.json()["status"]) == (503, "failing")
        found = {name: value for name, labels, value in samples(client.get("/metrics")) if labels == a}
        assert (found["zspa_up"], found["zspa_restarts_total"] >= 2) == (0, True)

        site.configure(text.partition("[toy.b]")[1] + text.partition("[toy.b]")[2] + "token = 'sesame'")
        launcher.process.send_signal(signal.SIGHUP)
        launcher.wait_for("reloaded: stopped a")
        assert client.get("/health").status_code == 401
        assert client.get("/health", headers={"Authorization": "Bearer sesame"}).json()["actors"].keys() == {"b"}


def test_metrics_for_other_machines_need_a_token(site):
    site.configure("[broker.bus]\n[metrics]\nlisten = '0.0.0.0:7490'")
    assert "metrics.token: is missing" in site.node("status", status=2).stderr
