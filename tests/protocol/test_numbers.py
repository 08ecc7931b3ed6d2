import json
from decimal import Decimal

import pytest

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import fits_double, positional

LONG = "1.123456789012345678"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("5", 5),
        ("5.0", 5.0),
        ("-0.0", -0.0),
        ("0e-999999999999999999999", 0.0),
        ("0.30000000000000004", 0.30000000000000004),
        ("19.990000000000000000", 19.99),
        ("1.7976931348623157E+308", 1.7976931348623157e308),
        ("5e-324", 5e-324),
        ("1e23", 1e23),
        ("4e-324", Decimal("4e-324")),
        ("1e-400", Decimal("1e-400")),
        (LONG, Decimal(LONG)),
        (LONG + "000", Decimal(LONG)),
        ("0." + "123456789" * 9, Decimal("0." + "123456789" * 9)),
        ("9007199254740993.0", 9007199254740993),
        ("1.2345678901234567891e30", 12345678901234567891 * 10**11),
    ],
)
def test_a_number_is_read_as_the_plainest_type_that_keeps_its_value(text, value):
    assert repr(jsonio.loads(text)) == repr(value)
    assert repr(jsonio.loads(jsonio.dumps(value))) == repr(value)


@pytest.mark.parametrize(
    "text", ["1e400", "-1e400", "1e-1001", "1e-9999999", "1e-999999999999999999999", "0." + "1" * 5000]
)
def test_a_number_that_is_too_costly_to_write_out_is_refused(text):
    with pytest.raises(jsonio.JsonError, match="out of range"):
        jsonio.loads(f"[{text}]")


def test_styled_json_differs_from_the_standard_library_only_in_its_digits():
    value = {"a": [1.5, 1e16, "é", None], "b": {}}
    assert jsonio.styled(value, indent=2) == json.dumps(value, indent=2)
    assert jsonio.styled({"a": [Decimal(LONG), LONG]}) == f'{{"a": [{LONG}, "{LONG}"]}}'


def test_what_a_double_gives_back():
    assert all(map(fits_double, [0.1, 2**53, 10**23]))
    assert not any(map(fits_double, [Decimal(LONG), 2**53 + 1, 10**400]))


def test_positional_has_no_exponent():
    assert [positional(each) for each in (1e23, 1e-7, 5)] == ["1" + "0" * 23, "0.0000001", "5"]
