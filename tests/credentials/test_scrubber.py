import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.credentials.chunks import ChunkScrubber
from agent_reach.credentials.scrubber import Scrubber

SECRETS = st.text("abXY019 +/=&%<>\"'\\\n_-密é😀", min_size=6, max_size=24).filter(lambda s: s == s.strip())
ENCODINGS = [
    str,
    quote,
    quote_plus,
    lambda s: re.sub("%..", lambda m: m[0].lower(), quote(s, safe="")),
    lambda s: quote(quote_plus(s)),
    lambda s: json.dumps(s)[1:-1],
    lambda s: json.dumps(s, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda s: json.dumps(json.dumps(s)[1:-1])[1:-1],
    html.escape,
    lambda s: html.escape(s).encode("ascii", "xmlcharrefreplace").decode(),
    lambda s: base64.b64encode(s.encode()).decode(),
    lambda s: quote(base64.b64encode(s.encode()), safe=""),
    lambda s: base64.urlsafe_b64encode(s.encode()).decode().rstrip("="),
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SECRETS)
def test_a_secret_is_found_in_every_spelling(secret):
    scrubber = Scrubber([secret])
    for encode in ENCODINGS:
        value = {"error": [f"bad key ({encode(secret)})."]}
        assert scrubber.clean(value) == {"error": ["bad key ([redacted])."]}
        assert "[redacted]" not in value["error"][0]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(SECRETS, st.binary(max_size=7), st.binary(max_size=7))
def test_a_secret_is_found_anywhere_in_base64(secret, before, after):
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        cleaned = Scrubber([secret]).clean(encode(before + secret.encode() + after).decode())
        assert "[redacted]" in cleaned
        assert len(cleaned.replace("[redacted]", "")) <= (len(before) + len(after)) * 4 / 3 + 4


def test_a_clean_value_is_the_same_object():
    value = {"a": [1, 2.5, None, True, "token", {"b": "sk-token"}]}
    assert Scrubber(["sk-token-1", ""]).clean(value) is value
    assert Scrubber([]).clean(value) is value


def test_keys_and_numbers_are_cleaned_and_no_entry_is_lost():
    scrubber = Scrubber(["first-key", "second-key", "00482913"])
    assert list(scrubber.clean({"first-key": 1, "second-key": 2}).values()) == [1, 2]
    assert "key" not in str(scrubber.clean({"first-key": 1, "second-key": 2}))
    assert scrubber.clean([482913, 482913.0, 482914]) == ["[redacted]", "[redacted]", 482914]


def test_a_password_is_found_without_its_user():
    assert Scrubber(["ann:hunter:22"]).clean("ann used hunter:22") == "ann used [redacted]"
    assert Scrubber(["sk_0123456789abcdef:"]).clean("key sk_0123456789abcdef") == "key [redacted]"


@pytest.mark.parametrize(
    ("value", "cleaned"),
    [
        ("1234", "[redacted]"),
        (1234, "[redacted]"),
        ("密码是1234。", "密码是[redacted]。"),
        ("pin%3D1234", "pin%3D[redacted]"),
        ("Basic MTIzNA==", "Basic [redacted]"),
        ("order 912345", "order 912345"),
        (1234.5, 1234.5),
    ],
)
def test_a_short_secret_counts_only_as_a_whole_word(value, cleaned):
    assert Scrubber(["1234"]).clean(value) == cleaned


def test_overlapping_secrets_leave_nothing_behind():
    assert Scrubber(["abcdefgh", "efghijkl\n"]).clean("<abcdefghijkl\udc80>") == "<[redacted]\udc80>"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n    ", "\\n", "\\r\\n", "%0D%0A", "&#13;\n"])
@pytest.mark.parametrize("width", [4, 64, 76])
def test_a_secret_is_found_in_wrapped_base64(end, width):
    secret = "sk0123456789abcdefghijklmnopqrstuv"
    scrubber = Scrubber([secret])
    for before in range(30, 57):
        text = base64.b64encode(bytes(before) + secret.encode()).decode()
        cleaned = scrubber.clean(end.join(text[at : at + width] for at in range(0, len(text), width)))
        assert re.fullmatch(r"A+.?\[redacted\]=*", cleaned.replace(end, ""))


def streamed(scrubber, chunks):
    passed = []
    stream = ChunkScrubber(passed.append, lambda: scrubber)
    for chunk in chunks:
        stream.put(chunk)
    early = len(passed)
    stream.close()
    return passed, early


@pytest.mark.parametrize("encode", [*ENCODINGS, lambda s: base64.encodebytes(s.encode() * 3).decode()])
def test_a_secret_is_found_however_a_stream_splits_it(encode):
    secret = 'sk01/2+3 密"45&6789abcdef'
    scrubber, text = Scrubber([secret]), f"<{encode(secret)}>"
    halves = [[text[:at], text[at:]] for at in range(1, len(text))]
    for parts in [*halves, list(text)]:
        passed, _ = streamed(scrubber, [{"n": n, "delta": [part]} for n, part in enumerate(parts)])
        assert [chunk["n"] for chunk in passed] == list(range(len(parts)))
        joined = "".join(chunk["delta"][0] for chunk in passed)
        assert "[redacted]" in joined
        assert not re.search(r"[A-Za-z0-9]{5}", joined.replace("[redacted]", " ")), parts


def test_only_a_chunk_that_may_begin_a_secret_waits_and_none_is_changed():
    scrubber = Scrubber(["sk-live-0123456789"])
    assert streamed(scrubber, ["rows", {"n": 1}, None]) == (["rows", {"n": 1}, None], 3)
    assert streamed(scrubber, ["a", "sk-li", {"n": 1}]) == (["a", "sk-li", {"n": 1}], 1)
    assert streamed(scrubber, ["sk-li", "on"]) == (["sk-li", "on"], 2)
    assert streamed(scrubber, ["sk-li", *range(20)]) == (["sk-li", *range(20)], 21)


def test_a_stream_that_stops_inside_a_secret_does_not_give_its_start_away():
    assert streamed(Scrubber(["sk-live-0123456789"]), ["key sk-live-", "012345"])[0] == ["key [redacted]", ""]
