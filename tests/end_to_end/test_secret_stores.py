"""A whole site on each kind of secret store."""

import json
import subprocess

import psutil

from tests.end_to_end.companies import CRM, ERP, add, await_debtors, debtors, with_crm, with_erp
from tests.identity.vault_stand_in import CLIENT_SECRET, running_vault
from tests.sites import ZSPA_NODE

PASSPHRASE = "correct-horse-battery"
DATABASE = "only-the-store-knows.db"
SITE = (
    "[broker.plant]\n"
    + CRM.replace("crm.db", "${secret:database}")
    + ERP.replace("[agent.erp]", '[agent.erp]\ntrust = ["crm"]')
)


def set_up(site, table):
    secrets = "[secrets]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
    add(with_erp(with_crm(site), secrets + SITE), "A")
    (site.folder / "crm.db").rename(site.folder / DATABASE)
    site.node("secrets", "set", "database", stdin=DATABASE + "\n")


def identities(site):
    return {path: path.read_bytes() for path in site.folder.glob("state/*/identity.json")}


def test_a_site_runs_under_a_passphrase_that_shows_nowhere(site):
    site.env["PASSPHRASE"] = PASSPHRASE
    set_up(site, {"passphrase": "${env:PASSPHRASE}"})
    launcher = site.run()
    await_debtors(site, "A")
    parent = psutil.Process(launcher.process.pid)
    shown = [" ".join(process.cmdline()) for process in (parent, *parent.children())]
    shown += [site.node("status", "--json").stdout, site.node("secrets", "list").stdout]
    launcher.stop()

    before = identities(site)
    site.env["PASSPHRASE"] = f"not-{PASSPHRASE}"
    shown += [launcher.stderr, complaint := site.node("run", "--once", status=2).stderr]
    assert ("passphrase does not open" in complaint, identities(site)) == (True, before)
    assert [text for text in shown if PASSPHRASE in text or DATABASE in text] == []
    assert all(json.loads(path.read_text())["salt"] for path in site.folder.glob("state/**/*.secret"))


def test_a_site_runs_on_key_vault_and_makes_no_identity_while_that_is_out_of_reach(site, tmp_path):
    site.env["PASSWORD"] = CLIENT_SECRET
    with running_vault(tmp_path) as vault:
        set_up(site, vault.settings(client_secret="${env:PASSWORD}"))
        vault.failure = 403, {"error": {"code": "Forbidden", "message": "no"}}
        assert "Key Vault" in site.node("run", "--once", status=None).stderr
        assert (identities(site), list(vault.secrets)) == ({}, ["zspa-secret-database"])

        vault.failure = None
        said = site.node("run", "--once").stderr
        assert (debtors(site), list(site.folder.glob("state/**/*.secret"))) == (["A"], [])
        assert {"zspa-actor-erp-identity", "zspa-actor-crm-keyring--2eplant"} <= set(vault.secrets)
        assert CLIENT_SECRET not in said


def test_secrets_are_set_listed_and_deleted_and_never_taken_from_arguments(site):
    site.configure(SITE)
    for arguments in (["token", "hunter2"], ["token=hunter2"]):
        complaint = site.node("secrets", "set", *arguments, status=2).stderr
        assert ("standard input" in complaint, "hunter2" in complaint) == (True, False)
    site.node("secrets", "set", "token", stdin="", status=2)
    site.node("secrets", "set", "token", stdin="\ufeffhunter2\r\n")
    assert site.json("secrets", "list") == [{"name": "token"}]
    assert "did you mean 'token'" in site.node("secrets", "delete", "tokn", status=1).stderr
    site.node("secrets", "delete", "token")
    assert site.json("secrets", "list") == []


def test_a_secret_is_asked_for_when_standard_input_is_closed(site):
    site.configure("[broker.bus]")
    command = ["sh", "-c", '"$0" secrets set word <&-', ZSPA_NODE]
    done = subprocess.run(command, cwd=site.folder, env=site.env, capture_output=True, text=True)
    assert (done.returncode, "pass the value on standard input" in done.stderr) == (2, True)
