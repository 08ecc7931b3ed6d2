"""What is hidden in a text, a value and a stream, and what is not."""

import random

import pytest

from agent_reach.policy.document import Redaction
from agent_reach.policy.redaction import Redactor
from agent_reach.policy.redaction_chunks import ChunkRedactor
from agent_reach.schema.budget import OverBudget

KINDS = ["phone", "card", "cn_id", "email", "iban", "us_ssn"]
HIDDEN = {
    "phone": [
        *("13812345678", "+8613812345678", "+86 138-1234-5678", "１３８１２３４５６７８", "010-65529988"),
        *("(415) 867-5309", "415.867.5309", "+44 20 7946 0958", "020 7946 0958", "0086 138 1234 5678"),
    ],
    "card": ["4111111111111111", "4111 1111 1111 1111", "3782-822463-10005", "6205500000000000004"],
    "cn_id": [
        "11010519491231002X",
        "11010519491231002x",
        "110105 19491231 002X",
        "３６０４２６１９９１０１０１００７１",
    ],
    "email": ["ann.lee+x@mail.example.co.uk", "ann%40example.com"],
    "iban": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32"],
    "us_ssn": ["536-90-4399"],
}
KEPT = [
    *("4111111111111112", "1000000000000008", "110105194912310021", "110105194913310021", "12812345678"),
    *("1735689600", "1735689600123", "2026-12-31 12:30:45", "20261231123045", "0.13812345678", "536904399"),
    *("SF13812345678", "550e8400-e29b-41d4-a716-446655440000", "13812345678.25", "192.168.100.200"),
    *("logo@2x.png", "DE89370400440532013001", "000-12-3456", "call 2026-01-02", "1,234,567.89"),
]


def redactor(**keys):
    return Redactor.of([Redaction(actions=["*"], **keys)])


ALL = redactor(kinds=KINDS, fields=["base_salary"], patterns=[r"EMP \d{6}"])


def streamed(chunks, complete=True):
    out = []
    stream = ChunkRedactor(ALL, lambda chunk, hidden: out.append(chunk))
    for chunk in chunks:
        stream.put(chunk)
    stream.close(complete=complete)
    return out


def test_each_kind_is_hidden_wherever_it_stands_and_only_if_it_is_named():
    for kind, values in HIDDEN.items():
        others = redactor(kinds=[each for each in KINDS if each != kind])
        for value in values:
            for around in ("{}", "请联系{}谢谢", "Use {}.", "7,{},8", '{{"a":"{}"}}', "x {} 2026"):
                shown = ALL.value(around.format(value))
                assert shown == around.format(f"[redacted:{kind}]"), value
                assert ALL.value(shown) == shown
            assert others.value(value) == value


def test_what_only_looks_like_one_is_kept():
    assert ALL.value(KEPT) == KEPT


def test_a_phone_in_a_numbered_list_is_hidden_and_a_fraction_is_not():
    for text in ("1.{0}", "Leads:\n 1.{0}\n12.{0}", "联系人：1.{0}；2.{0} 3.{0}"):
        assert ALL.value(text.format("13812345678")) == text.format("[redacted:phone]")
    kept = [1.13812345678, "The rate is 1.13812345678", '{"a":1.13812345678}', "1.4111111111111111"]
    assert ALL.value(kept) == kept


def test_what_is_called_an_id_is_hidden_with_a_wrong_check_digit_too():
    given = {"id_card": "110105194912310021", "备注": "身份证号110105194912310021"}
    assert ALL.value(given) == {"id_card": "[redacted:cn_id]", "备注": "身份证号[redacted:cn_id]"}


def test_numbers_keys_fields_and_patterns():
    given = {
        "n": [13812345678, 4111111111111111, 13812345678.0, 42, True, None],
        "13812345678": 1,
        "13912345678": 2,
        "deep": [{"BaseSalary": {"a": 1}}],
        "homePhone": "867 5309",
        "said": ['{"base_salary": [1, 2], "b": 3}', "?base-salary=9,000&b=3", "<baseSalary>9</baseSalary>"],
        "badge": "EMP １２３４５６",
    }
    assert ALL.value(given) == {
        "n": ["[redacted:phone]", "[redacted:card]", "[redacted:phone]", 42, True, None],
        "[redacted:phone]": 1,
        "[redacted:phone] 3": 2,
        "deep": [{"BaseSalary": "[redacted:field]"}],
        "homePhone": "[redacted:phone]",
        "said": [
            '{"base_salary": [redacted:field], "b": 3}',
            "?base-salary=[redacted:field]&b=3",
            "<baseSalary>[redacted:field]</baseSalary>",
        ],
        "badge": "[redacted:pattern]",
    }


def test_no_half_value_is_left_before_a_cut():
    for half in ("4111 1111 11", "ann@exam", "EMP 123"):
        assert ALL.value(f"见：{half}…", cut=True) == "见：[redacted:part]…"
    assert "".join(streamed(["卡号 4111 11", "11 11"], complete=False)) == "卡号 [redacted:part]"


def test_a_pattern_is_bounded():
    with pytest.raises(OverBudget):
        redactor(patterns=["(a|aa)+$"]).value("a" * 80 + "!")


def test_a_stream_hides_the_same_however_it_is_split():
    rng = random.Random(1)
    values = [value for each in HIDDEN.values() for value in each] + ["EMP 123456", "base_salary: 9000\n"]
    for value in values:
        text = f"Here it is， {value}。 That is all."
        for size in (1, 2, rng.randint(3, 9), 20):
            parts = [{"type": "delta", "text": text[at : at + size]} for at in range(0, len(text), size)]
            out = streamed(parts)
            assert (len(out), "".join(each["text"] for each in out)) == (len(parts), ALL.value(text))
    assert streamed(["13812345678", "13912345678"]) == ["[redacted:phone]"] * 2


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('name,Salary\n"Lee, ""A""\nJr","9,000"\nBo,1\n', 'name,Salary\n"Lee, ""A""\nJr",#\nBo,#\n'),
        ('\ufeff"salary";name\r\n9,5;Ann\r\n;Bo', '\ufeff"salary";name\r\n#;Ann\r\n;Bo'),
        ("name\tsalary\nAnn\t9000", "name\tsalary\nAnn\t#"),
        ("Her salary, they say\nis good, too", None),
        ("name,salary_band\nAnn,3", None),
    ],
)
def test_a_field_is_found_as_a_column(text, shown):
    assert redactor(fields=["salary"]).value(text) == (shown or text).replace("#", "[redacted:field]")
