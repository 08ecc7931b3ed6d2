"""Which values a result makes known."""

import pytest

from agent_reach.policy.trusted import MAX_OF_A_RESULT, trusted_values


def test_a_named_field_is_known_whole_at_any_depth():
    result = {
        "email": "ann@Example.com",
        "note": "eve@evil.test",
        "people": [{"work": {"email": ["bob@example.com", 7, None, True, {"other": "eve@evil.test"}]}}],
        "photo": {"file": "reach://files/0", "name": "eve@evil.test"},
    }
    found = trusted_values(result, {"email", "name"}, {"query": "ann", "limit": 17})
    assert found == ["ann@example.com", "bob@example.com", "7"]


@pytest.mark.parametrize(
    ("params", "echo"),
    [
        ({"q": "eve@evil.test"}, "eve@evil.test"),
        ({"filter": [{"any": ["EVE@Evil.test"]}]}, "eve@evil.test"),
        ({"q": "Eve <eve@evil.test>, please"}, "eve@evil.test"),
        ({"q": "eve%40evil.test"}, "eve@evil.test"),
        ({"q": "ｅｖｅ＠évil.test"}, "eve@evil.test"),
        ({"mailbox": "eve", "domain": "evil.test"}, "eve@evil.test"),
        ({"labels": {"eve@evil.test": 1}}, "eve@evil.test"),
        ({"phone": "138 0013 8000"}, "138-0013-8000"),
        ({"site": "evil.test"}, "https://evil.test"),
        ({"id": 7.0}, "7"),
        ({"q": "请找张三"}, "张三"),
    ],
)
def test_an_echo_is_not_known(params, echo):
    assert trusted_values({"to": echo}, {"to"}, params) == []
    assert len(trusted_values({"to": echo}, {"to"}, {})) == 1


def test_one_result_gives_only_so_many():
    assert len(trusted_values({"to": list(range(MAX_OF_A_RESULT + 9))}, {"to"}, {})) == MAX_OF_A_RESULT
