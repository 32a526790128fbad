"""The same files on JetStream and RabbitMQ, and a shop behind a bridge, through real processes."""

import asyncio
import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from tests.engine_servers import Nats, write_certificates
from tests.installed import module
from tests.sites import ZSPA_NODE, example, free_port, wait_until
from tests.stock_clients import stock_client

pytestmark = [
    pytest.mark.usefixtures("forked_commands"),
    pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated"),
]

CHINOOK = Path(__file__).parents[3] / "shared/chinook"
TABLE = "CREATE TABLE sales (id INTEGER PRIMARY KEY, item TEXT CHECK (item <> 'bad'));"
TILL = """
[agent.till]
solution = "sqlite:///till.db"
poll = "100ms"
[[agent.till.publish]]
object = "Sale"
topic = "sales"
table = "sales"
fields = ["item"]
"""
BOOKS = """
[agent.books]
solution = "sqlite:///books.db"
[[agent.books.receive]]
topic = "sales"
subject = "Sale.*"
table = "sales"
map = { item = "item" }
"""
TRUSTING_BOOKS = BOOKS.replace("[[", 'trust = ["till"]\n[[')


def domain(url):
    return f'[domain.store]\nurl = "{url}"\n'


def sell(site, first, last):
    site.edit(
        "till.db",
        f"WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {last}) "
        "INSERT INTO sales SELECT i, 'secret item ' || i FROM n",
    )


def items(site, database="books.db"):
    return sorted(item for (item,) in site.query(database, "SELECT item FROM sales"))


@pytest.mark.skipif(not CHINOOK.exists(), reason="the Chinook sample is not beside this checkout")
def test_chinook_ends_in_step(site, engine_url):
    site.configure((CHINOOK / "zspa.toml").read_text().replace("[broker.store]", domain(engine_url)))
    path = {"PATH": f"{ZSPA_NODE.parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, CHINOOK / "accept", site.file]
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_stock_client_reads_an_agent_and_feeds_one_that_starts_later(site, engine_url):
    stock = stock_client(engine_url)
    site.configure(domain(engine_url) + TILL + "seal = false" + BOOKS + "accept_unsealed = true\nsource_key = ['id']")
    site.edit("till.db", TABLE + "INSERT INTO sales VALUES (1, 'tea')")
    site.edit("books.db", TABLE)
    stock.listen("sales")
    site.node("run", "--once", "till")
    message_id, subject, content_type, headers, body = stock.read("sales")
    assert (subject, content_type, headers["origincode"]) == ("Sale.till", "application/json", "till")
    assert uuid.UUID(message_id)
    assert json.loads(body)["item"] == "tea"

    stock.write("sales", "Sale.web", b'{"id": 7, "item": "jam"}')
    stock.write("sales", "Sale.web", b'{"id": 8, "item": "bad"}')
    site.node("run", "--once", "books", status=3)
    assert items(site) == ["jam", "tea"]
    site.edit("books.db", "ALTER TABLE sales RENAME TO old; CREATE TABLE sales (id INTEGER PRIMARY KEY, item TEXT);")
    site.edit("books.db", "INSERT INTO sales SELECT * FROM old")
    assert site.json("dead-letters", "replay", "--all") == {"replayed": 1}
    site.node("run", "--once", "books")
    assert items(site) == ["bad", "jam", "tea"]


SERVICES = """
[router.bus.services.legacy]
seal = false
[proxy.cache.services.legacy]
seal = false
[service.one]
name = "pid"
class = "pid:Pid"
[service.two]
name = "pid"
class = "pid:Pid"
"""
PID = """
import os, pathlib, time, zspa

class Pid(zspa.Service):
    concurrency = 1

    def answer(self, request):
        pathlib.Path(request.data, f"busy-{os.getpid()}").touch()
        while len(list(pathlib.Path(request.data).glob("busy-*"))) < 2:
            time.sleep(0.01)
        return str(os.getpid())
"""


def test_instances_share_a_services_load_and_a_stock_client_serves_behind_the_proxy(site, engine_url):
    stock = stock_client(engine_url)
    stock.listen("service.legacy")
    site.configure(domain(engine_url) + SERVICES)
    (site.folder / "pid.py").write_text(PID)
    site.run()
    calls = [site.start("call", "pid", str(site.folder), "--client", client) for client in "12"]
    assert [call.wait() for call in calls] == [0, 0]
    assert {int(call.stdout) for call in calls} == {site.pid("one"), site.pid("two")}

    arguments = "call", "legacy", "EUR", "--client", "42", "--live-time", "600"
    call = site.start(*arguments)
    request = stock.read("service.legacy")[-1].decode()
    topic, _, subject = re.search("<replyTo>(.*)</replyTo>", request)[1].rpartition(".")
    answer = b"<response><service>legacy</service><client>42</client><responseData>17.50</responseData></response>"
    stock.write(topic, subject, answer)
    assert (call.wait(), call.stdout) == (0, "17.50\n")
    assert site.node(*arguments).stdout == "17.50\n"


def test_killing_the_leader_in_the_middle_of_a_sync_loses_and_duplicates_no_record(site, nats_cluster):
    site.configure(domain("nats://" + ",".join(f"127.0.0.1:{each.port}" for each in nats_cluster.values())))
    site.configure(site.file.read_text() + TILL + TRUSTING_BOOKS)
    site.edit("till.db", TABLE)
    site.edit("books.db", TABLE)
    sell(site, 1, 12_000)
    site.run()
    wait_until(lambda: items(site), "the first records")
    cluster = asyncio.run(cluster_of("zspa-sales", nats_cluster["one"].url))
    nats_cluster[cluster.leader].stop()
    assert len(cluster.replicas) == 2
    assert len(items(site)) < 12_000
    site.edit("till.db", "UPDATE sales SET item = item || ' again' WHERE id % 100 = 0")
    wait_until(lambda: items(site) == items(site, "till.db"), "all records")


async def cluster_of(stream, url):
    async with await module("nats").connect(url) as connection:
        return (await connection.jetstream().stream_info(stream)).cluster


def test_commands_reach_an_engine_over_tls_with_a_stored_password(site):
    with closing(Nats()) as server:
        write_certificates(server.folder)
        server.launch(
            'tls { cert_file: "server.pem", key_file: "server.pem" }\nauthorization { user: zspa, password: "p@ss/#?" }'
        )
        (site.folder / "ca.pem").write_bytes((server.folder / "ca.pem").read_bytes())
        site.configure(re.sub('tls://[^"]*', f"tls://127.0.0.1:{server.port}", example("docs/engines.md", "toml", 2)))
        site.node("secrets", "set", "nats-password", stdin="p@ss/#?")
        site.node("publish", "orders", "hello", "--subject", "Order")
        assert site.node("tail", "orders", "--count", "1", "--subscription", "mine").stdout == "Order\thello\n"
        assert [(each["name"], each["completed"]) for each in site.json("subscriptions", "list")] == [("mine", 1)]
        assert "its own members" in site.node("invite", "shop", status=2).stderr
    status = site.node("status", status=1)
    assert "cannot be reached" in status.stdout
    assert "p@ss" not in status.stdout + status.stderr


def test_c9_a_shop_sells_offline_until_its_broker_is_full_and_then_catches_up(make_site):
    shop, office = make_site("shop"), make_site("office")
    office.configure(f'[broker.office]\nlisten = "tcp://127.0.0.1:{free_port()}"' + BOOKS)
    bridge = '[bridge.uplink]\nfrom = "plant"\nto = "office"\ntopics = ["sales"]'
    shop.configure('[broker.plant.topics.sales]\nmax_size = "1MB"\n' + bridge + TILL)
    shop.edit("till.db", TABLE)
    office.edit("books.db", TABLE)
    sell(shop, 1, 10)
    invitation = office.node("invite", "shop", "--publish", "sales", "--relay", "sales").stdout
    head_office, _ = office.run(), shop.run()
    shop.node("join", "uplink", invitation)
    shop.node("trust", "accept", "till", office.node("trust", "code", "books").stdout.strip())
    wait_until(lambda: len(items(office)) == 10, "the first sales")

    head_office.stop()
    for first in range(11, 3000, 300):
        sell(shop, first, first + 299)
    wait_until(lambda: "is full" in shop.node("status", "plant", status=None).stdout, "a full broker")
    office.run()
    wait_until(lambda: items(office) == items(shop, "till.db"), "the rest")
    stored = [*(shop.folder / "state/uplink").rglob("*"), *(office.folder / "state/office").rglob("*")]
    assert not [path for path in stored if path.is_file() and b"secret item" in path.read_bytes()]


def test_a_bridge_to_an_engine_carries_both_ways_once_and_again_after_a_wipe(site, nats):
    bridge = '[bridge.uplink]\nfrom = "plant"\nto = "store"\ntopics = ["news"]\nback = ["news"]'
    site.configure("[broker.plant]\n" + domain(nats.url) + bridge)

    def news(where, count):
        return sorted(site.node("tail", f"{where}/news", "--count", str(count)).stdout.split())

    site.node("publish", "plant/news", "up", "--subject", "a")
    site.node("publish", "store/news", "down", "--subject", "b")
    site.node("run", "--once")
    assert news("plant", 2) == news("store", 2) == ["a", "b", "down", "up"]
    counts = [(each["completed"], each["discarded"]) for each in site.json("subscriptions", "list", "news")]
    assert counts == [(1, {"came from there": 1})] * 2
    with nats.down():
        (nats.folder / "jetstream").rename(nats.folder / "lost")
    site.node("run", "--once")
    assert "up" in news("store", 1)
