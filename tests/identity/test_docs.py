from tests.test_docs import reader  # noqa: F401 - a fixture


def test_the_examples_of_operators(reader):  # noqa: F811
    assert reader.follow(reader.open("docs/operators.md")) == 2


def test_the_example_of_security(reader):  # noqa: F811
    assert reader.follow(reader.open("docs/security.md")) == 1
