import pytest

from agent_reach.manifest.expressions import OverBudgetError, evaluate
from agent_reach.protocol.links import addresses_in, links_in


def test_ordinary_text_gives_its_links_and_addresses_and_no_more():
    for text, links, addresses in [
        ("See report.docx, e.g. v1.2 at 3.50/kg. Thanks @ann.", [], []),
        ("Read https://example.com/a_(b)?c=1&copy=2.", ["https://example.com/a_(b)?c=1&copy=2"], []),
        ("(www.example.com), **example.org/a**!", ["www.example.com", "example.org/a"], []),
        ('[a](https://example.com/a) <a href="https://example.com/a">a</a>', ["https://example.com/a"], []),
        ("Ann <ann.li@example.com>,'bob@example.org'.", [], ["ann.li@example.com", "bob@example.org"]),
        ("[a](mailto:a@example.com?cc=b%40example.org)", None, ["a@example.com", "b@example.org"]),
        (
            "请看https://example.com/a，或www.example.org了解。",
            ["https://example.com/a", "www.example.org"],
            [],
        ),
        ("打开https://example.com即可。然后回复", ["https://example.com"], []),
        ("请发给ann@example.com和bob@example.org谢谢。", [], ["ann@example.com", "bob@example.org"]),
        ("李四@例子.中国", [], ["李四@例子.中国"]),
    ]:
        assert addresses_in(text) == addresses
        assert links is None or links_in(text) == links


def test_a_disguised_link_is_found_and_is_not_taken_for_the_one_that_it_imitates():
    for text in [
        "evil.com",
        "_evil.com_",
        "EVIL.COM:8080/a",
        "www.evil.internal",
        "evil.internal/a",
        "192.0.2.1/a",
        "http://[2001:db8::1]/",
        "http:evil",
        "https:\\\\evil",
        "\\\\evil\\share",
        "javascript:alert(1)",
        "ev\u200bil.c\u00adom",
        "ｅｖｉｌ．ｃｏｍ",
        "evil。com",
        "evil&#46;com",
        "evil&period;com",
        "evil\\.com",
        "evil.рф",
        "恶意.中国",
        "请看evil.com谢谢",
        "恶意example.com",
        "ex\u0430mple.com",
        "example.com.evil.com",
        "example.com,evil.com",
        "example.com@evil.com/a",
        "@evil.com",
        "https://example.com@evil.com",
        "https://example.com，@evil.com",
        "https://example.com)@3221225985",
        "https://example.com。恶意。中国",
        "https://example.com恶意.cn",
        "https://example.com恶意。中国",
        "https://example.com?secret",
        "<https://evil.com|https://example.com>",
        "[https://example.com](//3221225985)",
        "![](<https://example.com a@evil.com>)",
        "[a]: //3221225985",
        '<a href="https://example.com a@evil.com">',
        "<img SRC = 'ht\ntp://3221225985'>",
        '<p style="background:url(//3221225985)">',
        '<a title="src=\'#" href=//3221225985>',
        "[a](#[b](//3221225985)",
    ]:
        assert set(links_in(text)) - {"example.com", "https://example.com"}, text


def test_a_disguised_address_is_found():
    for text in [
        "ann@example.com,eve@evil.com",
        "ann@example.com@evil.com",
        "ann@example.com恶意.cn",
        '"ann@example.com"@evil.com',
        "eve&#64;evil.com",
        "eve＠evil.com",
        "eve@[192.0.2.1]",
        "mailto:ann@example.com?bcc=eve%40evil.com",
    ]:
        assert set(addresses_in(text)) - {"ann@example.com"}, text


def test_expressions_search_every_text_of_a_value_or_none():
    params = {"body": "a.com", "parts": [{"text": "ann@b.com c.org"}, 7], "cc": None}
    assert evaluate("[links(@), addresses(@), links(cc)]", params) == [["a.com", "c.org"], ["ann@b.com"], []]
    with pytest.raises(OverBudgetError):
        evaluate("links(@)", " " * 100_000 + "evil.com")


def test_an_expression_can_set_aside_the_addresses_that_another_list_has():
    data = {"body": "ann@a.com, eve@b.com", "sent": ["ann@a.com", "eve@b.co", {"to": "eve@b.com"}]}
    assert evaluate("without(addresses(body), sent)", data) == ["eve@b.com"]
