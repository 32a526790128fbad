"""A hub and the actors that register with it, as processes."""

import signal
import socket

import httpx
import psutil
import pytest

from tests.sites import PATIENCE_SECONDS, free_port, wait_until
from zspa import ConfigError
from zspa.cli.commands.catalogue import hub_of
from zspa.cli.file.configuration import Configuration

pytestmark = pytest.mark.usefixtures("forked_commands")

TOKEN = {"Authorization": "Bearer open-sesame"}


def listing(port, headers):
    return httpx.get(f"http://127.0.0.1:{port}/hub/agents", headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)


def agents(port):
    return {agent["serviceName"]: agent for agent in listing(port, TOKEN).json()}


def test_the_environment_makes_a_hub_with_which_another_file_registers_and_deregisters(make_site):
    office, plant, port = make_site("office"), make_site("plant"), free_port()
    plant.configure(f"""
        [registration]
        hub_url = "http://127.0.0.1:{port}/hub"
        token = "${{env:TOKEN}}"
        tags = ["env:prod"]
        heartbeat_seconds = 2

        [broker.bus]
        [broker.spare.registration]
        service_name = "standby"
        owner = "night shift"
        services = {{ feed = "https://plant.internal/feed" }}
    """)
    plant.env["TOKEN"] = "open-sesame\n"
    working = plant.run()
    wait_until(lambda: working.stderr.count("not registered with the hub") == 2)

    office.configure("[broker.own]\n[broker.unused]")
    office.env |= {"ZSPA_HUB_ENABLED": "true", "ZSPA_HUB_TOKEN": "open-sesame", "ZSPA_HUB_LISTEN": f"127.0.0.1:{port}"}
    office.run("own")
    assert listing(port, {}).status_code == 401
    wait_until(lambda: agents(port).keys() == {"bus", "standby"})
    bus = agents(port)["bus"]
    assert (bus["instanceId"], bus["tags"]) == (socket.gethostname(), ["env:prod"])
    assert plant.json("links", "bus")[0]["link"].startswith(f"{bus['callbackUrl']}#token=")
    assert [entry["name"] for entry in plant.json("catalogue", "--tag", "env:prod")] == ["bus", "feed"]
    assert "https://plant.internal/feed" in office.node("catalogue", "--tag", "service:feed").stdout
    assert "needs a token" in plant.node("catalogue", "--hub", f"http://127.0.0.1:{port}", status=1).stderr
    assert working.stderr.count("not registered with the hub") == 2

    assert working.stop() == 0
    # A slow machine may cut the goodbye short, and the entry then falls silent instead.
    wait_until(lambda: not any(agent["live"] for agent in agents(port).values()))


def test_the_actors_of_a_hubs_own_file_find_it_again_after_it_is_killed(site):
    site.configure(f"""
        [hub.fleet]
        listen = "127.0.0.1:{(port := free_port())}"
        token = "open-sesame"
        registration.enabled = false
        [broker.bus]
        [registration]
        heartbeat_seconds = "200ms"
    """)
    launcher = site.run()
    first = wait_until(lambda: agents(port))
    psutil.Process(site.pid("fleet")).send_signal(signal.SIGKILL)
    launcher.wait_for("fleet is running again")
    assert {name: agent["id"] for name, agent in wait_until(lambda: agents(port)).items()} == {
        "bus": first["bus"]["id"]
    }


def test_each_workbench_takes_its_own_token_alone_and_its_server_runs_only_when_called(site):
    site.configure('[broker.bus]\n[hub.fleet]\nlisten = "127.0.0.1:0"\ntoken = "open-sesame"')
    launcher = site.run()
    processes = psutil.Process(launcher.process.pid).children
    links = {(link["actor"], link["page"]): link["link"].split("#token=") for link in site.json("links")}
    (url, token), (_, neighbours) = links["bus", "workbench"], links["fleet", "workbench"]
    assert url.startswith("http://127.0.0.1:") and len(processes()) == 2

    with httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False) as client:
        for wrong in ({}, TOKEN, {"Authorization": f"Bearer {neighbours}"}, {"Cookie": f"token={token}"}):
            assert client.get("view", headers=wrong).status_code == 401
            assert client.post("actions/replay_all", json={}, headers=wrong).status_code == 401
        assert "access-control-allow-origin" not in client.options("actions/replay_all").headers
        client.headers["Authorization"] = f"Bearer {token}"
        assert client.get("view").json()["kind"] == "broker"
        assert client.post("actions/replay_all", data={"a": "form"}).status_code == 415
        assert client.post("actions/dead_letters", json={}).status_code == 404
        assert client.post("actions/replay", json={"topic": 1}).status_code == 400

    running = processes()
    assert len(running) == 3 and launcher.stop(signal.SIGKILL)
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in running))
    assert "zspa-node run" in site.node("links", status=1).stderr
    site.run("bus")
    assert site.json("links")[0]["link"].endswith(token)


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ('[registration]\nhub_ur = "x"', "registration.hub_ur: unknown key; did you mean 'hub_url'?"),
        ('[broker.bus.registration]\nhub_url = "hub.internal"', "broker.bus.registration.hub_url: must be a whole URL"),
        ("[registration]\nowner = 'me'", "registration.hub_url: give the URL of the hub"),
        ('[hub.fleet]\n[registration]\nhub_url = "flet"', "did you mean 'fleet'?"),
        ('[hub.fleet]\ntoken = ""', "hub.fleet.token: a token must be"),
        ('[hub.fleet]\nzeromq_listen = "tcp://0.0.0.0:7481"', "give it a token"),
        ('[hub.fleet]\ntrusted_agent_prefixes = "orders.internal"', "trusted_agent_prefixes: must be a whole URL"),
        ('[hub.fleet]\ntoken = "same"\n[broker.bus.workbench]\ntoken = "same"', "workbench.token: is the hub's token"),
        ('[hub.fleet]\ntoken = "same"\n[executor.load]\ntoken = "same"', "executor.load.token: is the hub's token"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(site, tables, words):
    site.configure(f"[broker.bus]\n{tables}")
    with pytest.raises(ConfigError) as refused:
        _ = Configuration(site.file).site
    assert words in str(refused.value)


def test_a_hub_that_a_proxy_serves_under_hub_is_reached_there(site):
    site.configure('[broker.bus]\n[registration]\nhub_url = "https://apps.internal/hub/hub"')
    assert hub_of(Configuration(site.file)).url == "https://apps.internal/hub"


@pytest.mark.parametrize(
    "ours", ['[registration]\nhub_url = "https://hub.internal"', '[hub.fleet]\ntoken = "ours"\n[registration]']
)
def test_one_hubs_token_is_not_sent_to_the_hub_of_an_override(site, ours):
    site.configure(f"""
        {ours}
        token = "ours"
        [broker.bus]
        [broker.guest.registration]
        hub_url = "https://partner.example"
    """)
    assert [Configuration(site.file).fleet.registration(name).token for name in ("bus", "guest")] == ["ours", None]


def test_a_shared_registration_need_name_no_hub_where_each_actor_names_its_own(make_site):
    office, shop, port = make_site("office"), make_site("shop"), free_port()
    office.configure(f'[hub.fleet]\nlisten = "127.0.0.1:{port}"')
    shop.configure(f'registration.tags = ["shop"]\n[broker.bus]\nregistration.hub_url = "http://127.0.0.1:{port}"')
    office.run()
    shop.run()
    assert [each["code"] for each in shop.json("check") if each["subject"] == "hub"] == ["ok"]
    wait_until(lambda: shop.json("catalogue", "--tag", "shop"))
