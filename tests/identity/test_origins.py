import pytest

from agent_reach.identity.origins import origin_of


@pytest.mark.parametrize(
    ("address", "origin"),
    [
        ("https://Agent.Example.com/hook?x=1", "https://agent.example.com:443"),
        ("http://agent.example.com:8000/", "http://agent.example.com:8000"),
        ("http://[::1]:9", "http://[::1]:9"),
    ],
)
def test_an_origin_has_one_spelling(address, origin):
    assert origin_of(address) == origin


@pytest.mark.parametrize(
    "address",
    ["", "example.com", "ftp://example.com", "http://me@example.com", "http://example.com:x", "http://a\nb"],
)
def test_anything_else_is_refused(address):
    with pytest.raises(ValueError, match="http or https address"):
        origin_of(address)
