import time

import pytest

from agent_reach.calls.layers.defer import Completions
from agent_reach.credentials import signing_key
from agent_reach.credentials.signing_key import SigningKeys
from agent_reach.protocol.replies import Refusal
from agent_reach.server.workers import Slot
from agent_reach.store.revision import Revision


def task_id(seconds_from_now):
    return f"{int((time.time() + seconds_from_now) * 1000):012x}{'0' * 20}"


async def test_an_earlier_key_counts_only_for_the_tasks_of_its_time(database, monkeypatch):
    monkeypatch.setattr(signing_key, "SPREAD", 0)
    leaked, keys = [await SigningKeys(database, Revision(database, Slot([0], 0))).open() for _ in range(2)]
    old, new = Completions("", leaked.for_task), Completions("", keys.for_task)
    before, just_after, later = task_id(-10), task_id(30), task_id(120)

    await keys.rotate()

    assert new.token(before, 1) == old.token(before, 1)
    assert new.token(just_after, 1) != old.token(just_after, 1)
    assert [new.round_of(each, old.token(each, 1)) for each in (before, just_after, later)] == [1, 1, None]
    assert new.round_of(later, new.token(later, 2)) == 2

    await keys.rotate()
    first, second, third = (each["id"] for each in keys.describe())
    with pytest.raises(Refusal, match="oldest first"):
        await keys.retire(second)
    with pytest.raises(Refusal, match="still signs"):
        await keys.retire(third)
    await keys.retire(first)
    assert new.round_of(before, old.token(before, 1)) is None
    assert (keys.salt, keys.database_id) == (leaked.salt, leaked.database_id)
