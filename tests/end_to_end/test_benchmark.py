"""The benchmark still runs. Its figures are for a quiet machine, so none is judged here."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.installed import module, program

SCRIPTS = Path(__file__).parents[2] / "scripts"


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--runs", "1", *arguments]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(SCRIPTS)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_pipeline_row_gives_a_ratio_to_each_peer():
    program("redis-server"), program("nats-server"), module("redis"), module("nats")
    program("rabbitmq-server"), module("pika")
    printed = bench("pipeline", "--scale", "0.01")
    peers = re.findall(r"^ +(\w+) .* msg/s .* ours is [\d.]+x$", printed, re.M)
    assert peers == [*["Redis"] * 3, "NATS", "RabbitMQ"]


def test_the_hub_row_gives_a_ratio_to_an_empty_handler():
    assert re.search(r"^ +an empty aiohttp handler .* ours is [\d.]+x$", bench("hub", "--scale", "0.01"), re.M)


def test_the_scale_rows_give_their_figures():
    printed = bench("idle", "backlog", "crowd", "stuck", "--scale", "0.002")
    assert len(re.findall(r"^ +zspa +-?[\d.,]+ ", printed, re.M)) == 9


def test_the_agents_rows_give_their_figures_and_a_ratio_to_dlt(monkeypatch):
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    module("dlt"), module("pyarrow")
    printed = bench("first-load", "edit-latency", "--scale", "0.002")
    assert len(re.findall(r"^ +zspa +\S+ ", printed, re.M)) == 9
    assert len(re.findall(r"^ +dlt .* rows/s .* ours is [\d.]+x$", printed, re.M)) == 2


def test_a_connectors_row_gives_its_figures():
    assert len(re.findall(r"^ +zspa +\S+ ", bench("rest-read", "--scale", "0.002"), re.M)) == 4


def test_the_proxy_rows_give_their_figures():
    printed = bench("sealed-hit", "cache-size", "--scale", "0.002")
    assert len(re.findall(r"^ +zspa +[\d.,]+ ", printed, re.M)) == 6


def test_the_actors_rows_give_a_ratio_to_each_peer():
    program("nats-server"), module("nats"), module("pykka"), module("thespian")
    printed = bench("tell", "local-tell", "ask", "many-actors", "--scale", "0.005")
    assert re.findall(r"^ +(\w+) .* ours is [\d.]+x$", printed, re.M) == ["Thespian", "Pykka", "NATS", "Thespian"]


def test_the_startup_rows_give_their_figures():
    printed = bench("help", "startup", "--scale", "0.01")
    assert len(re.findall(r"^ +zspa +[\d.,]+ ", printed, re.M)) == 5
    assert re.search(r"^ +import click .* ours is [\d.]+x$", printed, re.M)
