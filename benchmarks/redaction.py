"""Redaction's misses and false hits. A model wrote the forms and labels; values come from a seed.

python benchmarks/redaction.py tuning|held-out|FakeNameGenerator.com_3000.csv
"""

import csv
import random
import sys
import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import phonenumbers
from stdnum import iban, luhn
from stdnum.cn import ric

from agent_reach.policy.document import Kind
from agent_reach.policy.redaction import Redactor

EACH = 200
REDACTOR = Redactor(frozenset(get_args(Kind)), frozenset(), ())
WIDE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
Forms = dict[str, Callable[[], str]]
rng = random.Random(1)


def fill(*shapes: str) -> str:
    """One of them, with a digit for each `#`."""
    return "".join(str(rng.randrange(10)) if each == "#" else each for each in rng.choice(shapes))


def grouped(text: str, by: str = " ") -> str:
    return by.join(text[at : at + 4] for at in range(0, len(text), 4))


def card(*shapes: str) -> str:
    return (start := fill(*shapes)) + luhn.calc_check_digit(start)


def day(by: str = "", years: tuple[int, int] = (2020, 2026)) -> str:
    return f"{rng.randint(*years)}{by}{rng.randint(1, 12):02}{by}{rng.randint(1, 28):02}"


def cn_id() -> str:
    start = fill("110105", "440305", "510107", "320102") + day("", (1950, 2005)) + fill("###")
    return start + ric.calc_check_digit(f"{start}0")


def account(country: str, shape: str) -> str:
    return country + iban.calc_check_digits(f"{country}00{(rest := fill(shape))}") + rest


def mobile(shape: str = "########") -> str:
    return fill("138", "139", "150", "186", "177", "199", "166") + fill(shape)


def abroad(style: int) -> str:
    region = rng.choice(["GB", "DE", "FR", "IN", "BR", "JP", "SG", "HK", "ES", "AU"])
    number = phonenumbers.example_number_for_type(region, phonenumbers.PhoneNumberType.MOBILE)
    assert number is not None
    return phonenumbers.format_number(number, style)[:-2] + fill("##")


# The sentences, the values to hide, and the values to keep.
SETS: dict[str, tuple[list[str], Forms, Forms]] = {
    "tuning": (
        ["{}", "See {} for this.", "记录{}已更新", "a,{},b"],
        {
            "phone: Chinese mobile": mobile,
            "phone: +86": lambda: f"+86 {mobile(' #### ####')}",
            "phone: US": lambda: fill("(415) 7##-####", "212-6##-####"),
            "phone: international": lambda: abroad(phonenumbers.PhoneNumberFormat.INTERNATIONAL),
            "card": lambda: card("4" + "#" * 14, "52" + "#" * 13, "37" + "#" * 12),
            "cn_id": cn_id,
            "email": lambda: fill("ann##@example.com", "#########@mail.example.cn"),
            "iban": lambda: account("DE", "#" * 18),
            "us_ssn": lambda: fill("5##-4#-1###"),
        },
        {
            "order: date and serial": lambda: day() + fill("#" * 6, "#" * 8, "#" * 10),
            "timestamp": lambda: fill("17########", "17###########", f"{day('-')} 1#:3#:2#"),
            "tracking": lambda: fill("1Z999AA1##########", "SF#############"),
            "UUID": lambda: str(uuid.UUID(int=rng.getrandbits(128))),
            "price": lambda: fill("$#,###,###.##", "¥######.##"),
        },
    ),
    "held-out": (
        [
            "客户留的是{}，请尽快处理。",
            "Ref ({}) was checked on 3 May",
            "| 17 | {} | open |",
            "备注：{}\n下一行",
            "v={}&p=2",
        ],
        {
            "phone: Chinese mobile, wide or dashed": lambda: fill(
                mobile().translate(WIDE), mobile("-####-####")
            ),
            "phone: (+86), 0086": lambda: fill("(+86)", "0086-", "86") + mobile(),
            "phone: Chinese landline": lambda: fill("021-6#######", "(0755) 8### ####", "0571-8#######"),
            "phone: E.164": lambda: abroad(phonenumbers.PhoneNumberFormat.E164),
            "phone: national, ten countries": lambda: abroad(phonenumbers.PhoneNumberFormat.NATIONAL),
            "phone: US, bare digits": lambda: fill("4157######"),
            "card": lambda: grouped(card("62" + "#" * 16, "4" + "#" * 14, "6011" + "#" * 11), fill(" ", "-")),
            "cn_id": lambda: fill(cn_id().lower(), cn_id().translate(WIDE)),
            "email": lambda: fill("o'neil.#@sub.example.org", "LI_WEI+##@EXAMPLE.COM"),
            "iban": lambda: grouped(fill(account("NL", "ABNA" + "#" * 10), account("FR", "#" * 23))),
            "us_ssn": lambda: fill("2##-7#-3###", "4## 1# 9###"),
        },
        {
            "order: 16 random digits": lambda: str(rng.randrange(10**15, 10**16)),
            "order: 18 or 19 random digits": lambda: str(rng.randrange(10**17, 10**19)),
            "order: 11 random digits": lambda: str(rng.randrange(10**10, 10**11)),
            "order: with dashes": lambda: fill("11#-#######-#######", "PO-2026-######", "INV-###-###-####"),
            "timestamp": lambda: fill("17##############", f"{day('-')}T0#:1#:4#.######+08:00", day("/")),
            "tracking": lambda: fill(
                "7" + "#" * 11, grouped("9400" + "#" * 18), "YT" + "#" * 13, "7" + "#" * 13
            ),
            "UUID or hash": lambda: fill(
                f"{rng.getrandbits(160):040x}", str(uuid.UUID(int=rng.getrandbits(128)))
            ),
            "price": lambda: fill("1 ### ###,## €", "+#,###.##", "+#######.##", "###.###.###,##"),
            "address, place or ISBN": lambda: fill(
                "10.1##.1##.##", "3#.######,11#.######", "978-#-###-#####-#"
            ),
        },
    ),
}


def accuracy(sentences: list[str], hidden: Forms, kept: Forms) -> None:
    for title, forms in (("missed", hidden), ("false hits", kept)):
        wrong = Counter[str]()
        for name, make in forms.items():
            for _ in range(EACH):
                text = (sentence := rng.choice(sentences)).format(make())
                shown = REDACTOR.value(text)
                wrong[name] += (
                    _digits(shown) != _digits(sentence) or "@" in shown if forms is hidden else shown != text
                )
            print(f"{title:12}{name:42}{wrong[name]:4} of {EACH}")
        print(f"{title:12}{'all':42}{wrong.total():4} of {EACH * len(forms)}")


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))


def people(path: Path) -> None:
    """The file's columns are its labels. Its card numbers were rounded by a spreadsheet, and are left out."""
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    others = ("StreetAddress", "ZipCode", "Birthday", "Username", "Password", "Company", "Domain")
    cases: dict[str, list[Any]] = {
        "email": [row["EmailAddress"] for row in rows],
        "phone in a field of that name": [{"phone": row["TelephoneNumber"]} for row in rows],
        "phone with its country code": [
            f"+{row['TelephoneCountryCode']} {row['TelephoneNumber']}" for row in rows
        ],
        "phone alone": [row["TelephoneNumber"] for row in rows],
        "us_ssn": [row["NationalID"] for row in rows if row["Country"] == "US" and row["NationalID"]],
        "other columns": [row[name] for row in rows for name in others],
    }
    for name, values in cases.items():
        print(f"{name:32}{sum(REDACTOR.value(each) != each for each in values):6} of {len(values)} redacted")


if __name__ == "__main__":
    if (what := sys.argv[1]) in SETS:
        accuracy(*SETS[what])
    else:
        people(Path(what))
