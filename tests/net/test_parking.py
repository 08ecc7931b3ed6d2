import tempfile
from contextlib import closing

from agent_reach.net.parking import Parked


def test_parked_bytes_are_unreadable_on_disk_and_come_back(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: (tmp_path / "parked").open("w+b"))
    with closing(Parked(b"private" * 9)) as parked:
        stored = (tmp_path / "parked").read_bytes()
        assert (len(stored) > 63, b"private" in stored, parked.read()) == (True, False, b"private" * 9)


def test_with_no_disk_they_stay_in_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with closing(Parked(b"kept")) as parked:
        assert parked.read() == b"kept"
