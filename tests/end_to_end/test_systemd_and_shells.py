"""`systemd` and `completion`, held against systemd and the shells themselves."""

import os
import re
import shlex
import socket
import subprocess

import pytest

from tests import installed, toy
from tests.forked import run_forked
from tests.sites import PATIENCE_SECONDS, ZSPA_NODE


def test_systemd_accepts_the_unit_and_reads_awkward_paths_as_they_are(make_site, tmp_path):
    analyze = installed.program("systemd-analyze")
    site, exports, data = make_site('100% my "$HOME" \\ [site]'), tmp_path / "out %h", tmp_path / "data"
    site.execute = run_forked
    for folder in exports, data, site.folder / "state":
        folder.mkdir()
    site.configure(f"""
        [broker.bus]
        [agent.till]
        solution = "sqlite:///{data}/till.db"
        [agent.books]
        solution = "csv:{exports}/"
        [agent.crm]
        solution = "postgresql://zspa:${{env:UNSET_PASSWORD}}@localhost/crm"
    """)
    printed = site.node("systemd", "--user", "zspa")
    assert "UNSET_PASSWORD" in printed.stderr
    (unit := tmp_path / "zspa.service").write_text(printed.stdout)

    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, "zspa.service" in verified.stderr) == (0, False), verified.stderr
    dump = subprocess.run([analyze, "verify", unit], capture_output=True, text=True, env={"SYSTEMD_LOG_LEVEL": "debug"})
    understood = dict(reversed(re.findall(r"^\s+([\w ]+): (.*)$", dump.stdout, re.MULTILINE)))
    assert understood["WorkingDirectory"].rstrip("/") == str(site.folder)
    assert all(f"-{folder}" in understood["ReadWritePaths"] for folder in (site.folder / "state", exports, data))
    # It spells a dollar as it will before expanding variables, and quotes for a shell.
    command = shlex.split(understood["Command Line"].replace("\\$\\$", "$"))
    assert command == [str(ZSPA_NODE), "-c", str(site.file), "run"]
    assert understood["ProtectSystem"] == "strict"


@pytest.mark.parametrize(
    ("tables", "capability"),
    [
        ("listen = 'tcp://0.0.0.0:740'", "CAP_NET_BIND_SERVICE"),
        ("workbench.listen = '0.0.0.0:80'", "CAP_NET_BIND_SERVICE"),
        ("[metrics]\nlisten = '0.0.0.0:80'\ntoken = '${env:UNSET_TOKEN}'", "CAP_NET_BIND_SERVICE"),
        ("workbench.listen = '0.0.0.0:8080'\n[metrics]", ""),
    ],
)
def test_a_unit_may_take_a_low_port_only_if_the_file_names_one(site, forked_commands, tables, capability):
    site.configure(f"[broker.bus]\n{tables}")
    assert f"\nAmbientCapabilities={capability}\n" in site.node("systemd").stdout


def test_a_unit_takes_no_line_from_a_path_or_a_name(make_site):
    site = make_site("site")
    site.execute = run_forked
    site.configure("[broker.bus]")
    (site.folder / "a\nUser=root").mkdir()
    for arguments in ["--user", "zspa\nExecStartPre=/bin/false"], ["--writable", "a\nUser=root"]:
        assert site.node("systemd", *arguments, status=2).stdout == ""


def test_run_tells_systemd_that_it_is_ready_alive_and_stopping(site, tmp_path):
    site.configure("[toy.a]")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path := str(tmp_path / "notify"))
        systemd.settimeout(PATIENCE_SECONDS)
        site.env |= {"PYTHONPATH": str(toy.install(tmp_path / "plugins")), "NOTIFY_SOCKET": path}
        site.env["WATCHDOG_USEC"] = "120000000"
        site.run().stop()
        told = set(iter(lambda: systemd.recv(100), b"STOPPING=1"))
    assert told == {b"WATCHDOG=1", b"READY=1"}


@pytest.fixture
def shop(site):
    site.execute = run_forked
    site.configure("[broker.bus]\n[agent.crm]\n[agent.cash]")
    site.env["PATH"] = f"{ZSPA_NODE.parent}{os.pathsep}{site.env['PATH']}"
    return site


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sta", ["status"]),
        ("run --log-f", ["--log-format"]),
        ("run bus ", ["bus", "crm", "cash"]),
        ("plan ", ["crm", "cash"]),
        ("tail orders --as c", ["crm", "cash"]),
        ("trust accept cr", ["crm"]),
        ("join crm ", []),
        ("-c missing.toml run ", []),
    ],
)
def test_tab_offers_commands_options_and_actors_and_asks_for_nothing(shop, typed, offered):
    words = f"zspa-node {typed}"
    shop.env |= {"_ZSPA_NODE_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    done = shop.node()
    assert ([line.removeprefix("plain,") for line in done.stdout.split()], done.stderr) == (offered, "")
    assert not (shop.folder / "state").exists()


def test_bash_completes_with_the_printed_script(shop):
    script = shop.node("completion", "bash").stdout
    pressed = 'COMP_WORDS=(zspa-node status cr); COMP_CWORD=2; _zspa_node_completion zspa-node; echo "${COMPREPLY[@]}"'
    command = [installed.program("bash"), "-c", f"{script}\n{pressed}"]
    assert subprocess.check_output(command, cwd=shop.folder, env=shop.env, text=True) == "crm\n"
