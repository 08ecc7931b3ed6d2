"""Tool names and scope patterns, over many inputs."""

import itertools
import re
from fnmatch import fnmatchcase
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.protocol import globs
from agent_reach.protocol.names import tool_name

ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
actions = st.one_of(
    st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=128),
    st.text("aZ0._-", min_size=1, max_size=128),
    st.text("ab.", min_size=40, max_size=70),
).filter(lambda name: "__" not in name)


def test_plain_names_stay_readable():
    names = ["mail.send", "stock_level", "crm.v2.get-user"]
    assert list(map(tool_name, names)) == ["mail__send", "stock_level", "crm__v2__get-user"]


@seeded
@given(actions)
def test_every_provider_accepts_a_tool_name_and_it_is_no_other_actions_name(action):
    name = tool_name(action)
    assert ACCEPTED.fullmatch(name)
    assert name == action or "__" in name


@seeded
@given(actions, st.sampled_from("a._-查"))
def test_names_that_differ_only_at_the_end_get_different_tool_names(action, more):
    assert tool_name(action) != tool_name(action + more)


def test_no_two_short_names_share_a_tool_name():
    spelt = ("".join(each) for size in range(1, 7) for each in itertools.product("a1._-查", repeat=size))
    names = [name for name in spelt if "__" not in name]
    tools = set(map(tool_name, names))
    assert len(tools) == len(names)
    assert all(map(ACCEPTED.fullmatch, tools))


@seeded
@given(st.lists(st.text("a.*?[]!|\\", max_size=4), max_size=3), st.text("a.?[]!|\\\n", max_size=4))
def test_only_a_star_is_special_in_a_scope(granted, scope):
    meant = any(re.fullmatch(".*".join(map(re.escape, each.split("*"))), scope, re.S) for each in granted)
    assert bool(globs.any_of(granted).match(scope)) == meant


def test_globs_match_as_the_standard_library_has_it():
    rng = Random(1)
    for _ in range(3000):
        listed = ["".join(rng.choices("ab*", k=rng.randrange(6))) for _ in range(rng.randrange(4))]
        text = "".join(rng.choices("ab", k=rng.randrange(6)))
        assert globs.any_of(listed).match(text) == any(fnmatchcase(text, each) for each in listed)


def test_globs_answer_alike_before_and_after_their_memory_is_full():
    granted = globs.any_of(["crm.*", "mail"])
    names = [f"{start}{number}" for number in range(200) for start in ("crm.", "mail")]
    for _ in range(2):
        assert list(filter(granted.match, names)) == names[::2]
    assert len(granted._matches) < 100
