"""`backup` and `restore` as commands, on the state of a broker and of an actor with files of its own."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.installed import missing
from zspa.backup import taking
from zspa.backup.manifest import Manifest
from zspa.cli.reaching.presence import LockFile, Presence, Standing
from zspa.errors import Damaged
from zspa.identity.folder import FolderLock, load_identity
from zspa.identity.secrets import FileSecrets

FILE = '[broker.plant]\n\n[actor.till]\nclass = "till:Till"\n'


@pytest.fixture
def old(make_site):
    site = make_site("old box")
    site.configure(FILE)
    for actor in "plant", "till":
        load_identity(site.folder / "state" / actor, FileSecrets(site.folder / "state" / actor / "secrets"))
    site.edit("state/till/sales.db", "CREATE TABLE sales (item); INSERT INTO sales VALUES ('tea')")
    return site


@pytest.fixture
def new(make_site):
    return make_site("new böx")


@pytest.fixture
def backup(old, tmp_path):
    old.node("backup", str(tmp_path / "backup"))
    return tmp_path / "backup"


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("lock")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def copy_in(backup):
    [copy] = backup.glob("copy-*")
    return copy


def test_a_copy_of_an_actors_folder_that_somebody_has_left_in_the_state_does_not_stop_a_backup(old, tmp_path):
    shutil.copytree(old.folder / "state/till", old.folder / "state/till (copy)")
    assert [folder["name"] for folder in old.json("backup", str(tmp_path / "backup"))] == ["plant", "till"]


def test_everything_lasting_comes_back_at_another_path_and_is_private(old, new, tmp_path):
    old.node("secrets", "set", "token", stdin="sesame")
    state, kept = old.folder / "state", ["till/notes/März 100%?.txt", "till/spare", "former/identity.json"]
    for name in [*kept, "till/workbench.json", "till/contact.json", "plant/spare", "unrelated/file"]:
        (state / name).parent.mkdir(exist_ok=True)
        shutil.copy(state / "till/identity.json", state / name)
    (state / "till/notes/loop").symlink_to(state / "till")
    saved = old.json("backup", str(tmp_path / "backup"))
    assert new.json("restore", str(tmp_path / "backup")) == saved

    identities = [
        f"{actor}/{file}" for actor in ("plant", "till") for file in ("identity.json", "secrets/identity.secret")
    ]
    plain, restored = [*kept, *identities, ".secrets/token.secret"], contents(new.folder / "state")
    assert restored.keys() == {*plain, "till/sales.db", "till/sales.db-restored"}
    assert all(restored[name] == (state / name).read_bytes() for name in plain)
    assert (new.query("state/till/sales.db", "SELECT * FROM sales"), new.file.read_text()) == ([("tea",)], FILE)
    written = [tmp_path / "backup", *(tmp_path / "backup").rglob("*"), *new.folder.rglob("*")]
    assert [path for path in written if path.stat().st_mode & 0o077] == []


def test_a_backup_needs_no_passphrase_and_its_secrets_stay_under_it(site, new, tmp_path):
    site.configure('[secrets]\npassphrase = "${env:WORDS}"\n[broker.plant]')
    load_identity(site.folder / "state/plant", secrets := FileSecrets(site.folder / "state/plant/secrets", "words"))
    assert "under the passphrase" in site.node("backup", str(tmp_path / "backup")).stderr
    new.node("restore", str(tmp_path / "backup"))
    assert contents(new.folder / "state") == contents(site.folder / "state")
    assert FileSecrets(new.folder / "state/plant/secrets", "words").get("identity") == secrets.get("identity")


@pytest.mark.parametrize("step", ["copy_private", "sync_tree"])
def test_a_backup_that_is_killed_leaves_the_earlier_one_and_the_next_tidies_up(old, new, backup, step):
    earlier = contents(backup)
    if not (child := os.fork()):
        try:
            real = getattr(taking, step)
            setattr(taking, step, lambda *paths: (real(*paths), os.kill(os.getpid(), signal.SIGKILL)))
            taking.take(taking.Source(old.file, old.folder / "state", {}), backup)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert earlier.items() < contents(backup).items()
    new.node("restore", str(backup))
    (backup / "manifest.json").unlink()
    assert "no finished backup" in new.node("restore", str(backup), "--replace", status=1).stderr
    old.node("backup", str(backup))
    assert len(contents(backup)) == len(earlier)


def test_a_later_backup_replaces_the_earlier_unless_a_store_is_damaged(old, backup):
    old.edit("state/till/sales.db", "INSERT INTO sales VALUES ('milk')")
    old.node("backup", str(backup))
    good = contents(backup)
    assert old.query(copy_in(backup) / "state/till/sales.db", "SELECT count(*) FROM sales") == [(2,)]
    with (old.folder / "state/till/sales.db").open("r+b") as database:
        database.seek(4096)
        database.write(b"\xff" * 100)
    assert "sales.db is damaged" in old.node("backup", str(backup), status=1).stderr
    assert contents(backup) == good


def test_a_backup_destroys_nothing_else(old, new, backup):
    before = contents(backup.parent)
    assert "neither empty nor a backup" in old.node("backup", ".", status=2).stderr
    assert "neither empty nor a backup" in old.node("backup", "zspa.toml", status=2).stderr
    assert "inside the state folder" in old.node("backup", "state/till/copies", status=2).stderr
    with LockFile(backup, ".lock") as lock:
        lock.take(shared=False)
        assert "another backup is being written" in old.node("backup", str(backup), status=1).stderr
    assert contents(backup.parent) == before

    new.configure(FILE)
    assert "nothing to back up" in new.node("backup", str(backup), status=1).stderr
    load_identity(new.folder / "state/plant", FileSecrets(new.folder / "state/plant/secrets"))
    assert "the backup of other actors" in new.node("backup", str(backup), status=2).stderr


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(path.read_bytes()[:-1] + b"!"), os.unlink])
def test_a_damaged_backup_is_refused_before_anything_is_touched(new, backup, harm):
    harm(copy_in(backup) / "state/till/sales.db")
    assert "sales.db is missing or altered" in new.node("restore", str(backup), status=1).stderr
    assert list(new.folder.iterdir()) == []


def test_no_flipped_bit_in_a_manifest_changes_which_files_come_back(backup):
    path, chance = backup / "manifest.json", random.Random(1)
    whole, files = path.read_bytes(), Manifest.read(backup).files
    for _ in range(200):
        flipped = bytearray(whole)
        flipped[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        path.write_bytes(flipped)
        try:
            (manifest := Manifest.read(backup)).verify(backup)
        except Damaged:
            continue
        assert manifest.files == files


@pytest.mark.parametrize(
    "path", ["../outside", "/etc/outside", "state/../outside", "state/till/../../outside", "state/till/..", "state/x"]
)
def test_a_manifest_cannot_name_a_path_outside_an_actors_folder(backup, path):
    manifest = json.loads((backup / "manifest.json").read_text())
    for changed in {"files": [manifest["files"][0] | {"path": path}]}, {"copy": path}:
        (backup / "manifest.json").write_text(json.dumps(manifest | changed))
        with pytest.raises(Damaged, match=r"not inside a state folder|not the name of a copy"):
            Manifest.read(backup)


def test_existing_state_is_moved_aside_only_when_asked_and_a_file_never(old, backup):
    old.edit("state/till/sales.db", "INSERT INTO sales VALUES ('milk')")
    old.configure("[broker.plant]")
    before = contents(old.folder)
    assert "--replace" in old.node("restore", str(backup), status=1).stderr
    assert "did you mean" in old.node("restore", str(backup), "til", status=2).stderr
    with ExitStack() as running:
        running.callback(FolderLock(old.folder / "state/plant").release)
        assert f"in use by process {os.getpid()}" in old.node("restore", str(backup), "--replace", status=1).stderr
        assert contents(old.folder) == before
        said = old.node("restore", str(backup), "till", "--replace").stderr
    [former] = old.folder.glob("state/.replaced-*")
    assert all(words in said for words in (str(former), "as it is, which differs", "no actor named till"))
    assert old.query("state/till/sales.db", "SELECT count(*) FROM sales") == [(1,)]
    assert (former / "till/sales.db").read_bytes() == before["state/till/sales.db"]
    assert old.file.read_text() == "[broker.plant]"


def test_a_refused_restore_leaves_the_mark_of_a_killed_run(old, backup):
    presence = Presence(old.folder / "state/plant")
    with presence.launching() as killed:
        killed.sign(Standing(is_meant_to_run=True))
    assert "--replace" in old.node("restore", str(backup), status=1).stderr
    assert presence.abandoned


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_restores_nothing_into_another_users_state_folder(new, backup):
    (state := new.folder / "state").mkdir()
    os.chown(state, 4321, 4321)
    assert "sudo -u '#4321'" in new.node("restore", str(backup), status=1).stderr
    assert list(new.folder.rglob("*")) == [state]


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True).returncode:
        missing("the right to mount a small file system")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_a_full_disk_is_named_and_harms_nothing(old, new, small_disk, tmp_path):
    old.node("backup", str(small_disk))
    earlier = contents(small_disk)
    with closing(sqlite3.connect(old.folder / "state/till/sales.db")) as database:
        # While this is only in the log, the disk seems to have room, and fills up on the way.
        database.executescript("PRAGMA journal_mode = WAL; INSERT INTO sales VALUES (zeroblob(2000000))")
        assert "is too full" in old.node("backup", str(small_disk), status=1).stderr
    assert "is too full" in old.node("backup", str(small_disk), status=1).stderr
    assert contents(small_disk) == earlier

    old.node("backup", str(tmp_path / "large"))
    new.configure(f'state = "{small_disk}/state"\n{FILE}')
    assert "is too full" in new.node("restore", str(tmp_path / "large"), status=1).stderr
    assert contents(small_disk) == earlier
