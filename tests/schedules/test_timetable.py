"""The rule for slots, against a clock that is watched minute by minute."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from agent_reach.protocol.replies import ReplyError
from agent_reach.schedules.claims import PATIENCE, Claim, again_at
from agent_reach.schedules.order import facts_of
from agent_reach.schedules.timetable import Timetable

# Both directions: by an hour, by half an hour, by two hours, at midnight, and by a whole day.
CHANGES = {
    "America/New_York": ["2024-03-10", "2024-11-03"],
    "Europe/Berlin": ["2024-03-31", "2024-10-27"],
    "Australia/Lord_Howe": ["2024-04-07", "2024-10-06"],
    "Antarctica/Troll": ["2024-03-31", "2024-10-27"],
    "America/Santiago": ["2024-04-07", "2024-09-08"],
    "America/Havana": ["2024-03-10", "2024-11-03"],
    "Pacific/Apia": ["2011-12-30"],
}
MINUTE = timedelta(minutes=1)


def watched(faces, minutes, hours):
    def matches(face):
        return face.minute in minutes and face.hour in hours

    slots, highest = [], faces[0][1]
    for moment, face in faces[1:]:
        reached = [highest + MINUTE * n for n in range(1, (face - highest) // MINUTE + 1)]
        if matches(face) if len(hours) == 24 else any(map(matches, reached)):
            slots.append(moment)
        highest = max(highest, face)
    return slots


@pytest.mark.parametrize(("zone", "day"), [(zone, day) for zone, days in CHANGES.items() for day in days])
def test_slots_around_a_change_of_the_clocks(zone, day):
    chance = random.Random(f"{zone} {day}")
    start = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()) - 86400
    moments = range(start, start + 3 * 86400, 60)
    faces = [(at, datetime.fromtimestamp(at, ZoneInfo(zone)).replace(tzinfo=None)) for at in moments]
    assert any(b - a != MINUTE for (_, a), (_, b) in pairwise(faces))
    for turn in range(9):
        minutes = chance.sample([0, 1, 15, 29, 30, 45, 59], chance.randint(1, 3))
        hours = chance.sample([23, 0, 1, 2, 3], chance.randint(1, 4)) if turn % 3 else range(24)
        cron = f"{'0 ' * (turn % 2)}{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
        timetable, slots = Timetable(cron, zone), watched(faces, minutes, hours)
        for before, slot in pairwise(slots):
            between = chance.uniform(before, slot)
            assert timetable.after(before) == timetable.after(between) == slot, (cron, between)
        for _ in range(5):
            now = chance.uniform(slots[0], slots[-1])
            assert timetable.latest(slots[0], now) == max(slot for slot in slots if slot <= now)


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2024-03-10T00:00-05:00", ["03-10T03:00-04:00", "03-11T02:30-04:00"]),
        ("30 1 * * *", "2024-11-03T00:00-04:00", ["11-03T01:30-04:00", "11-04T01:30-05:00"]),
        ("30 * * * *", "2024-03-10T01:00-05:00", ["03-10T01:30-05:00", "03-10T03:30-04:00"]),
        ("30 * * * *", "2024-11-03T01:00-04:00", ["11-03T01:30-04:00", "11-03T01:30-05:00"]),
        ("0 9 L * *", "2024-02-01T00:00-05:00", ["02-29T09:00-05:00", "03-31T09:00-04:00"]),
    ],
)
def test_the_documented_cases(cron, start, expected):
    timetable, moment = Timetable(cron, "America/New_York"), datetime.fromisoformat(start).timestamp()
    for slot in expected:
        moment = timetable.after(moment)
        assert datetime.fromtimestamp(moment, timetable.zone).isoformat(timespec="minutes") == f"2024-{slot}"


def test_the_latest_of_years_of_missed_seconds():
    assert Timetable("* * * * * *", "Europe/Berlin").latest(1_600_000_000, 1_800_000_000.5) == 1_800_000_000


def test_the_facts_of_a_slot_at_the_turn_of_a_year():
    assert facts_of(datetime(2027, 1, 4, 9, tzinfo=ZoneInfo("Asia/Shanghai"))) == {
        "slot": {"time": "2027-01-04T09:00:00+08:00", "unix": 1799024400},
        "today": "2027-01-04",
        "yesterday": "2027-01-03",
        "this_week": {"name": "2027-W01", "start": "2027-01-04", "end": "2027-01-10"},
        "last_week": {"name": "2026-W53", "start": "2026-12-28", "end": "2027-01-03"},
        "this_month": {"name": "2027-01", "start": "2027-01-01", "end": "2027-01-31"},
        "last_month": {"name": "2026-12", "start": "2026-12-01", "end": "2026-12-31"},
    }


def test_only_a_passing_refusal_is_offered_again_and_not_for_ever():
    claim, busy = Claim(0, "key", since=0), ReplyError("rate_limited", "", True, 30)
    assert again_at(claim, busy, 1, 3600) == 31
    assert again_at(claim, busy, 1, 20) is None
    assert again_at(claim, busy, PATIENCE - 1, 3600) is None
    assert again_at(claim, busy, 1, None) is None
    assert again_at(claim, ReplyError("forbidden", ""), 1, 3600) is None
