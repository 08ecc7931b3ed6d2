import json
import random

import pytest

from agent_reach.connectors import tolerant
from agent_reach.protocol import jsonio


@pytest.mark.parametrize(
    ("raw", "value", "warned"),
    [
        (
            rb'["a\ud83d", "\ud83d\ude00", "\\ud83d", "\ude00"]',
            ["a\ufffd", "😀", "\\ud83d", "\ufffd"],
            "Half",
        ),
        ('["a\ud83d"]', ["a\ufffd"], "Half"),
        (b'{"NaN": [NaN, -Infinity, "\\" NaN"]}', {"NaN": [None, None, '" NaN']}, "NaN"),
        (b'{"a": "caf\xe9", "b": 1}', {"a": "caf\ufffd", "b": 1}, "`encoding`"),
        (b'{"a": "\xed\xa0\xbd"}', {"a": "\ufffd" * 3}, "`encoding`"),
        (b'{"a": "b\nc\x01"}', {"a": "b\nc\x01"}, ""),
    ],
)
def test_one_odd_character_does_not_lose_the_rest(raw, value, warned):
    data, warnings = tolerant.loads(raw)
    assert data == value
    assert [warned in each for each in warnings] == [True] * bool(warned)


def test_numbers_beside_an_odd_character_are_read_as_ever():
    numbers = "1.123456789012345678, 12345678901234567890123, 0.1"
    assert tolerant.loads(f"[{numbers}, NaN]")[0][:3] == jsonio.loads(f"[{numbers}]")


def test_mending_changes_nothing_else():
    draw = random.Random(1)
    pieces = ['"', "\\", "u", "d83d", "NaN", "-Infinity", "😀", "\n", "é"]
    for _ in range(500):
        texts = ["".join(draw.choices(pieces, k=draw.randrange(8))) for _ in range(3)]
        raw = json.dumps([*texts, float("nan")], ensure_ascii=draw.random() < 0.5)
        assert tolerant.loads(raw.encode())[0] == [*texts, None]


@pytest.mark.parametrize(
    "raw", [b'{"a":', b"[NaNa]", b'"' + b'\\"' * 200_000, b"[" * 100 + b"NaN" + b"]" * 100], ids=len
)
def test_what_is_not_json_is_still_refused(raw):
    with pytest.raises(jsonio.JsonError):
        tolerant.loads(raw)


@pytest.mark.parametrize(
    ("raw", "label", "text"),
    [
        (b"\x80 5\x81", "ISO-8859-1", "€ 5\x81"),
        (b"\x93a\x94", "us-ascii", "“a”"),
        ("镕😀".encode("gb18030"), "GB2312", "镕😀"),
        ("①".encode("cp932"), "Shift_JIS", "①"),
        ("똠".encode("cp949"), "ks_c_5601-1987", "똠"),
        ("é".encode("cp037"), "cp037", "é"),
        (b"+2D0-", "utf-7", "+2D0-"),
        (rb"\ud83d", "unicode_escape", r"\ud83d"),
        ("é".encode("utf-16"), "latin1", "é"),
        ("é".encode(), "hex", "é"),
    ],
)
def test_labels_are_read_as_browsers_read_them(raw, label, text):
    assert tolerant.decode(raw, label) == (text, ())


@pytest.mark.parametrize("raw", ["库存不足，请稍后再试".encode("gbk"), b"\x89PNG\r\n\x1a\n\0\0"])
def test_another_charset_is_not_guessed(raw):
    with pytest.raises(tolerant.Undecodable, match="set `encoding`"):
        tolerant.decode(raw)
