from random import Random

import pytest

from zspa.bridge.senders import RecentSenders
from zspa.bus.message import DUPLICATE_SECONDS


@pytest.mark.parametrize("seed", range(3))
def test_an_id_is_its_senders_for_the_targets_window_and_free_after_two(tmp_path, seed):
    random, now, owners = Random(seed), 1e9, {}
    senders = RecentSenders(tmp_path)
    for _ in range(300):
        now += random.expovariate(1 / 200)
        if random.random() < 0.3:
            senders = RecentSenders(tmp_path)
        id, sender = random.choice("1234"), random.choice("ab")
        [first] = senders.first_users([(id, sender)], now)
        owner, used = owners.get(id, (sender, 0))
        if now - used <= DUPLICATE_SECONDS:
            assert first == owner
        elif now - used > 2 * DUPLICATE_SECONDS:
            assert first == sender
        owners[id] = first, now


def test_a_line_that_a_crash_cut_short_costs_no_other(tmp_path):
    RecentSenders(tmp_path).first_users([("before", "a")], 1e9)
    with (tmp_path / "new").open("ab") as file:
        file.write(b'\n{"format":1,"since":1e9,"senders":{"cut')
    RecentSenders(tmp_path).first_users([("after", "a")], 1e9)
    assert RecentSenders(tmp_path).first_users([("before", "b"), ("after", "b"), ("cut", "b")], 1e9) == ["a", "a", "b"]


def test_a_disk_that_takes_nothing_costs_one_warning_and_stops_nothing(tmp_path, caplog):
    (tmp_path / "no folder").touch()
    senders = RecentSenders(tmp_path / "no folder")
    assert [senders.first_users([("1", sender)], 1e9) for sender in "ab"] == [["a"], ["a"]]
    assert len(caplog.records) == 1
