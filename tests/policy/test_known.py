from decimal import Decimal

from agent_reach.policy.known import MAX_VALUES, canonical, fits, values_in_words


def test_two_spellings_are_one_value_only_if_they_reach_the_same_place():
    for one, other in [
        ("ann@Example.COM", "ann@example.com"),
        ("HTTPS://Example.com", "https://example.com/"),
        (13, "13"),
        (100.0, 100),
        (Decimal("10.50"), 10.5),
    ]:
        assert canonical(one) == canonical(other) is not None
    for one, other in [
        ("Ann@example.com", "ann@example.com"),
        ("ann@\u212aite.com", "ann@kite.com"),
        ("ann@ex\u0430mple.com", "ann@example.com"),
        ("ａnn@example.com", "ann@example.com"),
        ("ann@example.com\n", "ann@example.com"),
        ("https://example.com/A", "https://example.com/a"),
        ("http://example.com/", "https://example.com/"),
        ("013", 13),
        (10**30 + 1, 10**30),
    ]:
        assert canonical(one) != canonical(other)
    for never in (None, True, "", {}, ["a"], "a" * 3000, "\ud800", float("nan"), Decimal("1e999999")):
        assert canonical(never) is None


def test_a_star_stays_within_one_part_of_a_value():
    globs = ["*@Example.com", "https://*.example.com/docs/*", "7"]
    for value in ("ann@example.com", "张三@EXAMPLE.com", "https://a.b.example.com/docs/x.html", 7):
        assert fits(value, globs), value
    for mark in " \t\n\u00a0\u2028,;@<>/?#\\，；＠／\x00\u200b\u202e":
        assert not fits(f"eve{mark}ann@example.com", globs), mark
        assert not fits(f"https://evil.test{mark}.example.com/docs/x", globs), mark
    for value in ("ann@example.co", "ann@example.com.evil.test", "ann@example.com\n", 77, None):
        assert not fits(value, globs), value


def test_the_users_words_yield_whole_values():
    for text, given, not_given in [
        (
            "Mail ann@example.com,bob@example.org. Cc <o'neil@example.net> (or cy@example.com).",
            ["ann@example.com", "bob@example.org", "o'neil@example.net", "cy@example.com"],
            ["ann@example.co", "ann", "example.com", "neil@example.net", "nn@example.com"],
        ),
        (
            "Read [this](https://example.com/a_(b)?to=eve@evil.test,'x.test'&n=7), then www.example.org!",
            ["www.example.org", "https://www.example.org"],
            ["https://example.com", "eve@evil.test", "x.test", 7, "example.org"],
        ),
        (
            "Pay $1,200.50 to Bob's account GB29NWBK60161331926819 for order #42, at Le Petit Bistro.",
            [1200.5, "Bob", "GB29NWBK60161331926819", 42, "Le Petit Bistro"],
            [1, 200, 50, "GB29", "Bist"],
        ),
        (
            "Call it 'Ann's plan for the second half of next year' or \"one two three four five six\"",
            ["Ann's plan for the second half of next year", "one two three four five six"],
            ["plan for the second half of next"],
        ),
        (
            "把100元转给张三，发邮件给ann@example.com，打开https://example.com/a然后拨13800138000。",
            [100, "张三", "ann@example.com", "https://example.com/a", "13800138000"],
            [10, "example.com", "1380013800"],
        ),
        (
            "发到“华东区第三季度销售业绩讨论群”和「北京市朝阳区建国路八十八号院」",
            ["华东区第三季度销售业绩讨论群", "北京市朝阳区建国路八十八号院"],
            ["华东区第三季度销售业绩讨论"],
        ),
        (
            "ann@example.com.中国 李四@例子.cn https://example.com/wiki/北京 zoë@example.com",
            ["ann@example.com.中国", "李四@例子.cn", "https://example.com/wiki/北京"],
            ["ann@example.com", "例子.cn", "李四", "https://example.com/wiki/", "北京", "zo"],
        ),
    ]:
        values = values_in_words(text)
        assert [each for each in given if canonical(each) not in values] == []
        assert [each for each in not_given if canonical(each) in values] == []


def test_a_long_text_yields_a_bounded_number_of_values_and_its_addresses_first():
    values = values_in_words(" ".join(f"w{n}" for n in range(1500)) + " ann@example.com " + "字" * 200_000)
    assert len(values) == MAX_VALUES
    assert "ann@example.com" in values
