"""A CSV file that another program writes too."""

import errno
import fcntl
import os
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

import zspa
from tests.agent.connectors.test_csv import CLEAN, Export, add, exporting

THEIRS = "3,Theirs,\n"
BOTH = CLEAN + THEIRS + "4,Ours,\n"
with_leases = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open elsewhere")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "people.csv"


@pytest.fixture
def add_ours(path):
    connector = Export(path).open(CLEAN)
    return lambda: add(connector, {"full_name": "Ours"})


@pytest.fixture
def around(monkeypatch):
    """Has another program act right before and after the writer's next call of a method of `Path`."""

    def around(method, before, after=lambda: None):
        original = getattr(Path, method)

        def disturbed(*arguments):
            monkeypatch.setattr(Path, method, original)
            before()
            original(*arguments)
            after()

        monkeypatch.setattr(Path, method, disturbed)

    return around


@pytest.fixture(params=[errno.EACCES, errno.EAGAIN], ids=["another user's file", "a network share"])
def no_leases(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "fcntl", refuse)


def write(path, mode, text):
    with path.open(mode) as file:
        file.write(text)


@with_leases
@pytest.mark.parametrize(("mode", "first"), [("a", ""), ("w", CLEAN)], ids=["a logger", "an export that pauses"])
def test_a_program_that_has_the_file_open_for_writing_is_waited_for(path, add_ours, mode, first):
    with path.open(mode) as theirs:
        print(first, end="", file=theirs, flush=True)
        with pytest.raises(zspa.Unreachable, match="another program, which has it open") as refusal:
            add_ours()
        assert not isinstance(refusal.value, zspa.Uncertain) and len(Export(path).read()) == 2
        theirs.write(THEIRS)
    add_ours()
    assert path.read_text() == BOTH


@with_leases
def test_a_program_that_opens_the_file_while_the_draft_is_written_is_waited_for(path, add_ours, monkeypatch):
    opened = []
    with monkeypatch.context() as racing, pytest.raises(zspa.Unreachable, match="another program"):
        racing.setattr("os.fsync", lambda descriptor: opened.append(path.open("a")))
        add_ours()
    with opened[0] as theirs:
        theirs.write(THEIRS)
    add_ours()
    assert path.read_text() == BOTH


def test_a_reader_is_not_waited_for(path, add_ours):
    with path.open() as reader:
        add_ours()
        assert (reader.read(), path.read_text()) == (CLEAN, CLEAN + "3,Ours,\n")


@with_leases
@pytest.mark.parametrize(("mode", "text"), [("a", THEIRS), ("w", CLEAN + THEIRS)], ids=["an append", "a save"])
def test_a_program_that_opens_the_file_in_the_instant_before_the_rename_loses_nothing(
    path, add_ours, around, mode, text
):
    theirs = threading.Thread(target=write, args=(path, mode, text))

    def start_and_see_it_at_the_file():
        theirs.start()
        while theirs.is_alive() and f"BREAKING  UNLCK {os.getpid()} " not in Path("/proc/locks").read_text():
            os.sched_yield()

    around("replace", start_and_see_it_at_the_file)
    with pytest.raises(zspa.Uncertain, match="another program"):
        add_ours()
    theirs.join()
    add_ours()
    assert path.read_text() == BOTH and list(path.parent.iterdir()) == [path]


def test_without_leases_a_save_in_the_instant_before_the_rename_is_put_back(path, add_ours, around, no_leases):
    around("replace", lambda: write(path, "a", THEIRS))
    with pytest.raises(zspa.Uncertain, match="another program"):
        add_ours()
    add_ours()
    assert path.read_text() == BOTH and list(path.parent.iterdir()) == [path]


def test_if_both_versions_are_written_to_both_are_kept(path, add_ours, around, no_leases, caplog):
    around("replace", lambda: write(path, "a", THEIRS), lambda: write(path, "a", "9,Later,\n"))
    with pytest.raises(zspa.Uncertain, match="another program"):
        add_ours()
    [aside] = path.parent.glob("people.csv.zspa-displaced-*")
    assert (aside.read_text(), path.read_text()) == (CLEAN + THEIRS, CLEAN + "3,Ours,\n9,Later,\n")
    assert aside.name in caplog.text and Export(path).open().tables() == ["people"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_file_that_is_moved_into_place_after_the_draft_is_done_is_not_overwritten(path, add_ours, around, exists):
    (theirs := path.with_name("theirs")).write_text(CLEAN + THEIRS)
    if not exists:
        path.unlink()
    around("hardlink_to", lambda: theirs.rename(path))
    with pytest.raises(zspa.Unreachable, match="another program"):
        add_ours()
    add_ours()
    assert path.read_text() == BOTH and list(path.parent.iterdir()) == [path]


def test_a_file_system_without_links_is_written_to(path, add_ours, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    path.unlink()
    assert [add_ours(), add_ours()] == [[("1",)], [("2",)]]
    assert len(Export(path).read()) == 2


@contextmanager
def in_a_spreadsheet(path):
    (lock := path.with_name(f".~lock.{path.name}#")).touch()
    yield
    lock.unlink()


@pytest.mark.parametrize("opened", [in_a_spreadsheet, pytest.param(lambda path: path.open("a"), marks=with_leases)])
def test_a_record_that_waits_lands_by_itself_though_the_other_program_takes_the_next_id(world, path, opened):
    file, table = exporting(world, Export(path), "id,name,city\n1,Ann,Oslo\n")
    table.edit("INSERT INTO people (name, city) VALUES ('Ours', 'Rome')")
    with opened(path):
        with pytest.raises(zspa.Unreachable, match="open"):
            world.settle()
        write(path, "a", "2,Theirs,Bern\n")
    world.settle()
    assert not file.held() and path.read_text().endswith("2,Theirs,Bern\n3,Ours,Rome\n")
