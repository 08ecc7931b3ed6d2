import json

import pytest

from agent_reach.protocol import jsonio
from agent_reach.schema.secret_names import MASKED, hide_named, may_name_secret, named_in_error

NAMES = "password_confirmation passwords Password2 password_2 passwordHash password_hash Cookie Set-Cookie"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "hunter22") for name in NAMES.split()),
        ("Authorization", "Bearer hunter22"),
        ("proxy-authorization", "basic hunter22"),
    ],
)
def test_a_plain_secret_is_masked_in_json_inside_a_string_too(name, value):
    found = []
    assert hide_named({name: value}, found, ()) == {name: MASKED}
    assert found == ["hunter22"]
    assert json.loads(hide_named(json.dumps({name: value}), [], ())) == {name: MASKED}
    assert hide_named({name: value}, [], {name.lower().replace("_", "").replace("-", "")}) == {name: value}


@pytest.mark.parametrize(
    "text",
    [
        "https://x.example/?password={}",
        "https://x.example/é?a=1&access_token={}&b=2#top",
        "password={0}&password2={0}",
        "user%5Bpassword%5D={0}&user[api_key]={0}",
        "/in?next=/b?client_secret={} failed",
    ],
)
def test_a_plain_secret_is_masked_in_a_url_or_a_form(text):
    found, value = [], {"url": text.format("hunter%2122")}
    assert hide_named(value, found, ()) == {"url": text.format(MASKED)}
    assert set(found) == {"hunter%2122", "hunter!22"}
    assert hide_named(value, [], {"url"}) == value


def test_ordinary_fields_stay():
    value = {"authorization": "approved by Ann", "fortune_cookie": "Soon", "url": "/?key=a&has_password=true"}
    assert hide_named(value, [], ()) == value
    usual = dict.fromkeys(["description", "version", "address1", "cards", "hash", "status"], "/?page=2&a=b")
    assert not may_name_secret(jsonio.dumps(usual))


def test_a_header_that_an_error_quotes_is_found():
    assert "hunter22" in named_in_error("refused Authorization: Bearer hunter22", None, ())
