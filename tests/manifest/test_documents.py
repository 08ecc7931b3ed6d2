import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.manifest.documents import Lines, read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.variables import fill_variables

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))


def test_yaml_is_read_as_version_1_2_into_plain_json():
    text = "no: no\nday: 2026-01-02\n200: 12:30\nbig: 123456789012345678901\n"
    text += "n: [1e3, 0x1F, 010, ~, True, !!str 1]"
    assert read_document(text, "m.yaml") == {
        "no": "no",
        "day": "2026-01-02",
        "200": "12:30",
        "big": 123456789012345678901,
        "n": [1000.0, 31, 10, None, True, "1"],
    }


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later_ones():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 0\n  <<: [*a, *b]"
    assert read_document(text, "m.yaml")["c"] == {"x": 0, "y": 1, "z": 2}


@pytest.mark.parametrize(
    ("text", "filename"),
    [
        ('{\n\t"a": [\n\t\t1\n\t]\n}', "m.json"),
        ('{\n\t"a": [\n\t\t1\n\t]\n}', "m.yaml"),
        ("\ufeff---\r\na:\r\n- 1\r\n---\r\n", "m.yml"),
        ("{a: [1,]}", "m.yaml"),
    ],
)
def test_files_as_people_save_them(text, filename):
    assert read_document(text, filename) == {"a": [1]}


REFUSED = [
    ("a: 1\nb: 2\na: 3", "m.yaml:3: the key a is already on line 1"),
    ("1: a\n'1': b", "m.yaml:2: the key 1"),
    ('{"a": 1,\n"b": {"c": 1,\n"c": 2}}', "m.json:3: the key c is already on line 2"),
    ('{"a": 1,\n}', "m.json:2: not valid JSON"),
    ('{"a":\nNaN}', "m.json:2: NaN is not a finite"),
    ('{"a":\n1e999}', "m.json:2: 1e999 is not a finite"),
    ('{"a":\n"\\ud800"}', "m.json:2: this text holds half"),
    ('{"a":\n' + "[" * 100_000, "m.json:2: nested more than 64"),
    ("a:\n  " + "[" * 100_000, "m.yaml:2: nested more than 64"),
    (f"a: &a {'[' * 63}{']' * 63}\nb: [*a]", "m.yaml:2: nested more than 64"),
    (BOMB, "m.yaml:18: the aliases expand"),
    ("a: &a [*a]", "m.yaml:1: *a needs a complete &a"),
    ("a: 1\nb: -.inf", "m.yaml:2: -.inf is not a finite"),
    ("a: " + "9" * 5000, "m.yaml:1: this number is too long"),
    ("a: !!python/name:os.getcwd", "m.yaml:1: the tag"),
    ("a: {{b}}", "m.yaml:1: a key must be text"),
    ("<<: 1", "m.yaml:1: << merges"),
    ("a: 1\n---\nb: 1", "m.yaml:3: a second document"),
    ("a:\n\tb: 1", "m.yaml:2: not valid YAML"),
    ("a:\n\xa0\xa0b: 1", "m.yaml:2: the line is indented with a no-break space"),
    ("a: 1\nb: c: d", "m.yaml:2: not valid YAML"),
    ("a: 1\nb: \0", "m.yaml:2: the character U+0000"),
    ("", "m.yaml:1: the file must hold keys"),
    ("", "m.json:1: not valid JSON"),
    ("- a", "m.yaml:1: the file must hold keys"),
]


@pytest.mark.parametrize(("text", "problem"), REFUSED, ids=[problem for _, problem in REFUSED])
def test_bad_files_are_refused_with_their_line(text, problem):
    with pytest.raises(InvalidConnector) as refusal:
        read_document(text, problem.partition(":")[0])
    assert str(refusal.value).startswith(problem)


@pytest.mark.parametrize(("colon", "name"), [(":\xa0", "no-break space"), ("：", "fullwidth colon")])
def test_a_character_that_only_looks_like_syntax_is_named(colon, name):
    with pytest.raises(InvalidConnector, match=f"Line 2 has a {name}"):
        read_document(f"a: 1\nb{colon}2\nc: 3", "m.yaml")


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.text("ab1:-?[]{},&*!|>'\"#%<.\\$ \t\n", max_size=20), st.sampled_from(["m.yaml", "m.json"]))
def test_any_text_is_read_or_refused(text, filename):
    try:
        document = read_document(fill_variables(text, filename, {"a": "x"}), filename)
    except InvalidConnector as refusal:
        assert str(refusal).startswith(f"{filename}:")
    else:
        assert json.loads(json.dumps(document)) == document


YAML = """\
plain: ${V}  # ${UNSET}
inside: a ${V} b
quoted: &q 'it''s ${V}'
flow: {k: ${V}, l: ["${V}", *q]}
block: |
  one # ${V}
  two
folded: a
  ${V}
escaped: $${V} costs $5
last: 1
"""


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text() | st.sampled_from(["a: b\nc: d", "007", "null", "'\"\\", "${V}", " #", "😀\x85\u2028"]))
def test_a_variable_stays_one_value_and_lines_are_kept(value):
    for text in (YAML, YAML.replace("\n", "\r\n")):
        filled = fill_variables(text, "m.yaml", {"V": value})
        assert read_document(filled, "m.yaml") == {
            "plain": value,
            "inside": f"a {value} b",
            "quoted": f"it's {value}",
            "flow": {"k": value, "l": [value, f"it's {value}"]},
            "block": f"one # {value}\ntwo\n",
            "folded": f"a {value}",
            "escaped": "${V} costs $5",
            "last": 1,
        }
        assert Lines(filled, "m.yaml").of(["last"]) == 11
    filled = fill_variables('{\n\t"a": "\\"${V}",\n\t"b": ${V}}', "m.json", {"V": value})
    assert read_document(filled, "m.json") == {"a": f'"{value}', "b": value}


def test_every_unset_variable_is_named_with_its_line():
    with pytest.raises(InvalidConnector) as refusal:
        fill_variables("a: ${A}\nb: |\n  x\n  ${B}\nc: ${C:-1}", "m.yaml", {"C": "1"})
    assert [problem.partition(";")[0] for problem in refusal.value.problems] == [
        "m.yaml:1: the variable A is not set",
        "m.yaml:4: the variable B is not set",
        "m.yaml:5: the variable C cannot have a default",
    ]


def test_a_file_beside_the_manifest_is_filled_in_as_text_or_bytes(tmp_path):
    (tmp_path / "ca.pem").write_bytes("\ufeffa: [1]\n证书".encode())

    filled = fill_variables("x: {a: ${file:ca.pem}, b: ${base64:ca.pem}}", "m.yaml", {}, tmp_path)

    assert read_document(filled, "m.yaml")["x"] == {"a": "a: [1]\n证书", "b": "77u/YTogWzFdCuivgeS5pg=="}
    with pytest.raises(InvalidConnector, match=r"m\.yaml:2: no\.pem cannot be read"):
        fill_variables("\nx: ${file:no.pem}", "m.yaml", {}, tmp_path)
