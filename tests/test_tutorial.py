"""The tutorial runs as written, and the Chinese texts keep step with the English."""

import json
import re
import shutil
import sys

from tests.support.docs import BLOCK, ROOT, Reader
from tests.support.examples import EXAMPLES, scripted_model
from tests.support.services import program


def test_the_tutorial(tmp_path):
    program("curl")
    shutil.copytree(EXAMPLES / "tutorial", tmp_path, dirs_exist_ok=True)
    with Reader(tmp_path) as reader:
        page = reader.open("docs/tutorial.md")
        assert reader.follow(page) == page.count("```text") > 0

        old, new = re.search(r"from `(ask = .*?)` to `(ask = .*?)`", page).groups()
        agent = tmp_path / "agent.py"
        agent.write_text(agent.read_text().replace(old, new))
        with scripted_model([("order__get", {"order_id": "1003"})]) as provider:
            reader.env |= provider.env | {"MODEL": "scripted"}
            printed = reader.run(sys.executable, "agent.py", "Was I paid?")
        assert "Agent: The tools said:" in printed
        assert "'refunds': [400]" in printed


def test_both_readmes_have_the_same_commands_links_and_figures():
    english, chinese = ((ROOT / name).read_text() for name in ("README.md", "README.zh.md"))

    def links(text):
        return sorted(re.findall(r"\]\((?!README|#)(.*?)\)", text))

    def figures(text, heading):
        section = text.partition(f"## {heading}\n")[2].partition("\n## ")[0]
        return sorted(re.findall(r"\d+(?:[,.]\d+)*", section))

    assert BLOCK.findall(chinese) == BLOCK.findall(english) != []
    assert links(chinese) == links(english)
    assert figures(chinese, "性能") == figures(english, "Speed") != []
    assert "(README.zh.md)" in english and "(README.md)" in chinese


def test_the_glossary_uses_the_chinese_of_the_console():
    (file,) = (ROOT / "src").rglob("console/zh.json")
    console = {english.lower(): chinese for english, chinese in json.loads(file.read_text()).items()}
    glossary = (ROOT / "docs/ideas.md").read_text().partition("## Glossary")[2]
    terms = dict(re.findall(r"^\| ([a-z ]+) \| (.*?) \|", glossary, re.M))
    shared = terms.keys() & console.keys()
    assert len(shared) >= 20
    assert {term: terms[term] for term in shared} == {term: console[term] for term in shared}
