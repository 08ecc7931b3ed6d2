import pytest

from agent_reach.console.charts import line
from agent_reach.console.figures import duration, estimate, number, percent, seconds, size


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (number, 12345678901, "12,345,678,901"),
        (number, 12345678901.0, "12,345,678,901"),
        (number, 10**30 + 1, "1,000,000,000,000,000,000,000,000,000,001"),
        (number, 1e-7, "0.0000001"),
        (number, None, "–"),
        (percent, 0.99999, "99.999%"),
        (percent, 1, "100%"),
        (percent, 0.0, "0%"),
        (percent, 0.07, "7%"),
        (percent, 2 / 3, "≈66.66%"),
        (percent, 299_999 / 300_000, "≈99.99966%"),
        (seconds, 3700, "1 h 1 min 40 s"),
        (seconds, 86400.0, "24 h"),
        (seconds, 1.45, "1.45 s"),
        (seconds, 0.0125, "12.5 ms"),
        (seconds, 0, "0 s"),
        (duration, 1449.4, "1.449 s"),
        (duration, 12.34, "12.3 ms"),
        (estimate, 57, "30–60 s"),
        (estimate, 0.075, "50–75 ms"),
        (estimate, 0.8, "750 ms–1 s"),
        (estimate, 0.0004, "≤1 ms"),
        (estimate, 21600, ">1 h"),
        (size, 1536, "1.5 KiB"),
        (size, 1537, "≈1.5 KiB"),
    ],
)
def test_a_figure_is_exact_or_marked(show, value, text):
    assert show(value) == text


def test_an_axis_has_round_labels():
    assert [label for _, label in line([0.45], 0.995, percent, share=True).grid] == ["100%", "70%", "40%"]
