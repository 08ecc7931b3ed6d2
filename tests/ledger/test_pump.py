from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.ledger.consumer import LANES_AT_FULL_SPEED, share_out

LANES = st.builds("t{}/c{}".format, st.integers(0, 4), st.integers(0, 30))


@settings(derandomize=True, deadline=None)
@given(st.lists(LANES, unique=True), st.dictionaries(LANES, st.integers(1, 3)))
def test_no_lane_passes_its_limit_and_no_waiting_tenant_is_left_with_nothing(lanes, busy):
    room = share_out(lanes, busy, 3)

    after = Counter(busy) + Counter(room)
    tenants = {lane.partition("/")[0] for lane in lanes}
    assert set(room) <= set(lanes)
    assert all(count <= 3 for count in after.values())
    assert tenants <= {lane.partition("/")[0] for lane in after}
    assert after.total() <= max(3 * LANES_AT_FULL_SPEED, sum(busy.values())) + len(tenants)


def test_scarce_room_is_split_by_tenant_and_not_by_connector():
    room = share_out([f"big/c{number}" for number in range(100)] + [f"small/c{n}" for n in range(8)], {}, 4)

    assert sum(count for lane, count in room.items() if lane.startswith("small/")) == 32
    assert sum(room.values()) == 64
