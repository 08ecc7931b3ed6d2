import base64
import html
import json
import pickle
import random
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.credentials.chunks import ChunkScrubber
from agent_reach.credentials.known import HeldSecrets, KnownSecrets
from agent_reach.credentials.readings import BLOCK
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.identity.apps import token_hash
from agent_reach.protocol import globs, tokens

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
        # In base64, a character at either end may hold bits of the secret and of its neighbour.
        assert re.fullmatch(r"<\[redacted\](\[redacted\]|[A-Za-z0-9](?![A-Za-z0-9])|[=\n]|%3D)*>", joined), (
            parts
        )


def test_only_a_chunk_that_may_begin_a_secret_waits_and_none_is_changed():
    scrubber = Scrubber(["sk-live-0123456789"])
    assert streamed(scrubber, ["row", {"n": 1}, None]) == (["row", {"n": 1}, None], 3)
    assert streamed(scrubber, ["a", "sk-li", {"n": 1}]) == (["a", "sk-li", {"n": 1}], 1)
    assert streamed(scrubber, ["sk-li", "on"]) == (["sk-li", "on"], 2)
    assert streamed(scrubber, ["sk-li", *range(20)]) == (["sk-li", *range(20)], 21)


def test_a_stream_that_stops_inside_a_secret_does_not_give_its_start_away():
    assert streamed(Scrubber(["sk-live-0123456789"]), ["key sk-live-", "012345"])[0] == ["key [redacted]", ""]


def test_a_chance_start_waits_briefly_and_that_of_a_lent_secret_until_the_next_chunk():
    lent, passed = Scrubber(["sk-live-0123456789"]), []
    known = lent | Scrubber(["gh-other-0123456789"])
    stream = ChunkScrubber(passed.append, lambda: known)
    stream.put({"step": "working"})
    stream.put({"text": "key s"})
    assert passed == []
    stream.stop_waiting_on_chance(lent)
    assert passed == [{"step": "working"}]
    stream.put({"text": "k-live-0123456789."})
    stream.close()
    assert passed[1:] == [{"text": "key [redacted]"}, {"text": "."}]


def places_of(secret, text):
    return [range(at, at + len(secret)) for at in range(len(text)) if text.startswith(secret, at)]


@pytest.mark.parametrize("seed", range(12))
def test_an_index_that_changes_agrees_with_a_search_for_each_secret(seed):
    """Two letters make secrets that overlap, and start and contain each other."""
    rng, known, held = random.Random(seed), KnownSecrets(), []
    scrubber = known.scrubber("shop", None)

    def word(size):
        return "".join(rng.choices(".é", k=size))

    for _ in range(150):
        if held and rng.random() < 0.35:
            known.remove("shop", held.pop(rng.randrange(len(held))))
        else:
            held.append(rng.choice(held)[:9] + word(rng.randrange(3)) if seed % 2 and held else word(12))
            known.add("shop", held[-1])
        text = "".join(rng.choice([word(7), " ", *held[-3:]]) for _ in range(rng.choice([4, 30])))
        places = [each for secret in set(held) for each in places_of(secret, text)]
        covered = {at for start, end in scrubber.spans(text) for at in range(start, end)}
        assert covered <= {at for each in places for at in each}
        for each in places:
            twins = places_of(text[each.start : each.stop], text)
            overlaps_itself = sum(abs(twin.start - each.start) < len(each) for twin in twins) > 1
            assert covered.intersection(each) if overlaps_itself else covered.issuperset(each)
        assert (scrubber.clean(text) is text) == (not places)
        starts = (at for at in range(len(text)) for s in held if s.startswith(text[at:]) and s != text[at:])
        assert scrubber.begun_at(text, 1) == next(starts, None)


@pytest.fixture(scope="module")
def crowd():
    rng, known = random.Random(1), KnownSecrets()
    secrets = [f"sk-live-{rng.randbytes(9).hex()}/é+ {n}" for n in range(3000)]
    for n, secret in enumerate(secrets):
        known.add("shop", secret)
        if n % 500 == 0:
            assert known.scrubber("shop", "crm").clean(secret) == "[redacted]"
    return known, secrets


@pytest.mark.parametrize("encode", ENCODINGS)
def test_one_of_many_secrets_is_found_in_every_spelling_and_across_blocks(crowd, encode):
    known, secrets = crowd
    scrubber = known.scrubber("shop", "crm")
    assert scrubber.clean([f"({encode(each)})" for each in secrets[::30]]) == ["([redacted])"] * 100
    for before in range(BLOCK - 90, BLOCK + 1, 15):
        filler = "%20".ljust(before, ".")
        assert scrubber.clean(f"{filler}{encode(secrets[7])}.") == f"{filler}[redacted]."
    assert known.scrubber("other", "crm").clean(secrets[7]) == secrets[7]


@pytest.mark.parametrize("encode", ENCODINGS)
def test_what_occurs_in_an_answer_is_small_enough_to_send_to_another_process(crowd, encode):
    known, secrets = crowd
    token, scrubber = tokens.new_token(tokens.API_KEY), known.scrubber("shop", "crm")
    value = {"a": f"100% {encode(secrets[5])}", "b": encode(token)}
    sent = pickle.dumps(scrubber.narrowed(json.dumps(value).encode()))
    assert len(sent) < 1000
    assert pickle.loads(sent).clean(value) == {"a": "100% [redacted]", "b": "[redacted]"}
    assert not scrubber.narrowed(b'{"a": "sk-live-0\\n"}')


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_secret_is_found_between_the_nuls_of_wide_text(codec):
    raw = "bad key sk-live-0123456789!".encode(codec)
    for text in (raw.decode(), repr(raw), json.dumps(raw.decode())):
        cleaned = Scrubber(["sk-live-0123456789"]).clean(text)
        assert re.sub(r"\0|\\x00|\\u0000", "", cleaned).strip("\"'").endswith("bad key [redacted]!")


def test_a_credential_keeps_its_last_tokens_and_a_short_one_counts_for_its_own_connectors():
    known = KnownSecrets()
    held = HeldSecrets(known, "shop", globs.any_of(["crm*"]), ["hunter2"], 2)
    twin = HeldSecrets(known, "shop", globs.any_of(["mail"]), ["hunter2"], 2)
    for n in range(3):
        held.learn(f"access-token-{n}")
    text = "hunter2 access-token-0 access-token-2"
    assert known.scrubber("shop", "crm2").clean(text) == "[redacted] access-token-0 [redacted]"
    assert known.scrubber("shop", "stock").clean(text) == "hunter2 access-token-0 [redacted]"
    held.forget()
    assert known.scrubber("shop", "crm2").clean(text) == text
    assert known.scrubber("shop", "mail").clean("hunter2") == "[redacted]"
    twin.forget()
    assert known.scrubber("shop", "mail").clean("hunter2") == "hunter2"


def issued(rng):
    """Pairs of a token, and what stays of it."""
    yield from ((tokens.token_of(prefix, rng.randbytes(28)), "") for prefix in tokens.PREFIXES)
    # As release 0.1.0 made them.
    for prefix in ("ark_", "ars_", "aro_", "art_"):
        yield prefix + base64.urlsafe_b64encode(rng.randbytes(32)).decode().rstrip("="), ""
    yield "whsec_" + base64.b64encode(rng.randbytes(32)).decode(), ""
    yield f"/complete?token=1-{rng.randbytes(20).hex()}", "/complete?token="


def knowing(pairs):
    hashes = {token_hash(token) for token, _ in pairs[len(tokens.PREFIXES) :]}
    return Scrubber(tokens=True, hashes=(hashes,))


@pytest.mark.parametrize("seed", range(20))
def test_a_token_of_the_gateway_is_known_in_every_spelling(seed):
    rng = random.Random(seed)
    scrubber = knowing(pairs := list(issued(rng)))
    texts = [f"token{token}-old" for token, _ in pairs]
    cleaned = [f"token{stays}[redacted]-old" for _, stays in pairs]
    assert scrubber.clean(texts) == (Scrubber() | scrubber).clean(texts) == cleaned
    assert pickle.loads(pickle.dumps(scrubber.narrowed(json.dumps(texts)))).clean(texts) == cleaned
    for token, stays in pairs:
        for encode in ENCODINGS[:-3]:
            assert scrubber.clean(f"({encode(token)})") == f"({encode(stays)}[redacted])"
        for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
            before = " " * rng.randrange(60)
            text = encode(f"{before}{token} end".encode()).decode()
            start, _, end = scrubber.clean(text).replace("\n", "").partition("[redacted]")
            assert len(start) <= len(before + stays) * 4 / 3
            assert len(end) <= 8
    assert scrubber.clean(f"mark_{tokens.new_token(tokens.ADMIN)}x") == "mark_[redacted]x"


def test_no_character_of_a_token_gets_out_of_a_stream():
    scrubber = knowing(pairs := list(issued(random.Random(0))))
    for token, stays in pairs:
        text = f"<{token}>"
        for parts in [*([text[:at], text[at:]] for at in range(1, len(text))), list(text)]:
            joined = "".join(streamed(scrubber, parts)[0])
            prefix = stays + "(1-?)?" if stays else "[a-z]{0,5}_?"
            assert re.fullmatch(rf"<{prefix.replace('e?t', 'e[?]t')}\[redacted\]=?>", joined), parts


@pytest.mark.parametrize(
    "name",
    [
        "mark_all_of_the_messages_in_this_channel_as_read_for_everybody",
        "art_" + "of_the_northern_renaissance_in_twelve_works",
        "art_" + "Of_The_Northern_Renaissance_In_12_PDF_Works",
        "art_" + "OfTheNorthernRenaissanceInTwelveFamousWorks",
        "ARC_" + "A" * 43,
        "ark_" + "0123456789abcdef" * 2 + "0123456789c",
        "chart_" + "Zx9Qw3Er7Ty1Ui5Op2As8Df4Gh6Jk0LzXcVbNmQwErA",
        "whsec_" + "Zx9Qw3Er7Ty1Ui5Op2As8Df4Gh6Jk0Lz.",
        "whsec_" + base64.b64encode(random.Random(0).randbytes(32)).decode(),
        "https://cdn.x/img/art_20240115_SummerCollection_Banner_1920x1080A.jpg",
        "/reset?token=1-" + "0123456789" * 4,
    ],
)
def test_text_that_looks_a_little_like_a_token_arrives_whole(name):
    scrubber = Scrubber(tokens=True)
    for text in (name, base64.b64encode(name.encode()).decode()):
        assert scrubber.clean(text) is text
        assert streamed(scrubber, [text[:20], text[20:]])[0] == [text[:20], text[20:]]


@pytest.mark.parametrize("complete", [True, False])
def test_what_starts_like_a_token_is_taken_for_one_only_where_a_stream_broke_off(complete):
    passed, name = [], "art_20240115_SummerCollection_Banner"
    stream = ChunkScrubber(passed.append, lambda: Scrubber(tokens=True))
    stream.put(name)
    stream.close(complete=complete)
    assert passed == [name if complete else "[redacted]"]
