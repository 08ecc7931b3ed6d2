"""The README's quickstart and the pages that follow it run as written, on free ports."""

import json
import re
import textwrap
import tomllib

import pytest
from joserfc.jwk import ECKey

from tests.support.docs import BLOCK, ROOT, Reader, anchor, is_shown
from tests.support.services import program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OTHERS = [*sorted(set(ROOT.glob("*.md")) - set(PAGES)), ROOT / "examples/README.md"]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """Someone who has done the quickstart. Installing is tested in test_install.py."""
    program("curl")
    with Reader(tmp_path_factory.mktemp("quickstart")) as reader:
        assert reader.follow(reader.open("README.md").partition("## Quickstart")[2]) >= 1
        yield reader


def test_the_quickstart_and_the_examples_of_calling(reader):
    app = json.loads(reader.shell("agent-reach app create signer --tenant shop --scope '*' --json"))
    reader.env |= {"AGENT_REACH_APP_ID": app["app_id"], "AGENT_REACH_APP_SECRET": app["app_secret"]}
    assert reader.follow(reader.open("docs/reference/api.md")) >= 3


def test_the_example_of_schemas_for_editors(reader):
    reader.follow(reader.open("docs/reference/authoring.md"))
    assert "$schema" in json.loads((reader.folder / "manifest.schema.json").read_text())


def test_the_examples_of_traces(reader):
    assert reader.follow(reader.open("docs/reference/traces.md")) == 1


def test_the_examples_of_operators(reader):
    assert reader.follow(reader.open("docs/reference/operators.md")) == 1


def test_the_example_of_rules(reader):
    assert reader.follow(reader.open("docs/reference/policy.md").partition("## Rules")[0]) == 1
    assert reader.follow(reader.open("docs/reference/policy.md").partition("## Setting and testing")[2]) == 2


def test_the_examples_of_apps(reader):
    assert reader.follow(reader.open("docs/reference/apps.md")) >= 3


def test_the_examples_of_encryption(reader):
    program("openssl")
    assert reader.follow(reader.open("docs/reference/encryption.md")) == 2


def test_the_example_of_backup(reader):
    assert reader.follow(reader.open("docs/reference/backup.md").partition("\n## ")[0]) == 1


def test_the_example_of_storing_files(reader):
    assert reader.follow(reader.open("docs/reference/file-store.md").partition("\n## ")[0]) == 1


def test_the_examples_of_credentials(reader):
    assert reader.follow(reader.open("docs/reference/credentials.md")) == 2
    (reader.folder / "service-account.pem").write_bytes(ECKey.generate_key("P-256").as_pem(private=True))
    reader.shell(
        "for name in jwt wecom feishu login; do\n"
        "agent-reach credential set vendor --tenant shop --connector none --file $name.yaml; done"
    )


def test_the_example_of_connections(reader):
    reader.follow(reader.open("docs/reference/connections.md").partition("## The first call")[0])
    assert "oauth2_user" in reader.shell("agent-reach credential show gitea --tenant shop")


def test_the_examples_of_tasks(reader):
    pages = ("tasks", "reconciliation", "alerts")
    assert [reader.follow(reader.open(f"docs/reference/{page}.md")) for page in pages] == [2, 3, 1]


def test_the_examples_of_releases(reader):
    assert reader.follow(reader.open("docs/reference/releases.md")) == 5


def test_the_examples_of_applying(reader):
    assert reader.follow(reader.open("docs/reference/apply.md")) == 3


def test_the_examples_of_deleting(reader):
    assert reader.follow(reader.open("docs/reference/deleting.md")) == 1


def test_the_example_of_sensitive_data(reader):
    assert reader.follow(reader.open("docs/reference/sensitive-data.md")) == 1


def test_the_example_of_redaction(reader):
    assert reader.follow(reader.open("docs/reference/redaction.md")) == 1


def test_the_example_of_schedules(reader):
    assert reader.follow(reader.open("docs/reference/schedules.md")) == 1


def test_the_example_of_failures(reader):
    assert reader.follow(reader.open("docs/reference/failures.md")) == 1


def test_the_examples_of_limits(reader):
    assert reader.follow(reader.open("docs/reference/limits.md")) == 2
    reader.shell("echo limits: {} > none.yaml; agent-reach limit replace none.yaml --tenant shop")


def test_the_examples_of_workflows_and_approvals(reader):
    assert (
        reader.follow(reader.open("docs/reference/workflows.md"))
        + reader.follow(reader.open("docs/reference/approvals.md"))
        == 4
    )


def test_the_examples_of_files(reader):
    app = json.loads(reader.shell("agent-reach app create uploader --tenant shop --scope '*' --json"))
    reader.env |= {"AGENT_REACH_APP_ID": app["app_id"], "AGENT_REACH_APP_SECRET": app["app_secret"]}
    assert reader.follow(reader.open("docs/reference/files.md")) == 4


def test_the_examples_of_users(reader):
    before = reader.env
    try:
        assert reader.follow(reader.open("docs/reference/users.md")) == 2
    finally:
        reader.env = before


def test_the_commands_of_idps_and_oauth(reader, idp):
    """Their commands are in lists, and so indented."""
    reader.env |= {"IDP_SECRET": "not-a-real-secret"}
    # The page on users makes an app and an idp of the same names.
    reader.shell("agent-reach tenant create staff")
    ran = 0
    for page in ("docs/reference/idps.md", "docs/reference/oauth.md"):
        text = reader.open(page).replace("https://login.example.com", idp.issuer)
        text = text.replace("--tenant shop", "--tenant staff")
        files = re.findall(r"^ *```yaml\n(.*?)^ *```", text, re.S | re.M)
        for name, content in zip(("idp.yaml", "operators.yaml"), files, strict=False):
            (reader.folder / name).write_text(textwrap.dedent(content))
        for command in re.findall(r"^ *(agent-reach .*)", text, re.M):
            if "app set support" in command:
                reader.shell("agent-reach app create support --tenant staff")
            reader.shell(command)
            ran += 1
    assert ran == 8


def test_the_examples_of_monitoring(reader):
    assert reader.follow(reader.open("docs/reference/monitoring.md")) == 2


def test_output_counts_as_shown_only_in_whole_lines():
    printed = 'AT                   ID    STATE\n2026-01-02 03:04:05  a1b2  FAILED\n{"id":"a1","n":2}\n'
    whole = ["AT  ID  STATE\n…   …   FAILED", '{"id":"…","n":2}', printed]
    parts = [
        "ID  STATE",
        "…  FAILED",
        '{"id":"…',
        '{"id":…}',
        'AT  ID  STATE\n{"id":"a1","n":2}',
        "AT…FAILED",
    ]
    assert [shown for shown in whole + parts if is_shown(shown, printed)] == whole


def test_every_kind_of_alert_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    kinds = set(re.findall(r'\b[Aa]lert\(\s*"(\w+)"', source))
    text = "".join(page.read_text() for page in PAGES)
    assert len(kinds) >= 8
    assert [kind for kind in kinds if f"`{kind}`" not in text] == []


@pytest.mark.parametrize("page", PAGES + OTHERS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for file, part in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        text = target.read_text(errors="replace") if target.is_file() else ""
        if not target.exists() or part not in ["", *map(anchor, re.findall(r"^#+ (.*)", text, re.M))]:
            broken.append(f"{file}#{part}")
    assert not broken, " ".join(broken)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / file for file in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(PAGES[1:]) - listed == {index}
    assert "(docs/README.md)" in PAGES[0].read_text()


def test_the_architecture_page_has_the_packages_and_layers_in_their_order():
    page = (ROOT / "docs/architecture.md").read_text()
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    stack = (ROOT / "src/agent_reach/calls/stack.py").read_text()

    def first_column(heading):
        section = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
        return re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?`) \|", section, re.M)))

    assert first_column("Layout") == re.findall(r"\w+", " ".join(contract["layers"]))
    reading = (ROOT / "src/agent_reach/calls/layering.py").read_text().partition("    return [")[2]
    stack = re.sub(r" +\*reading\(.*", lambda _: textwrap.indent(reading, "    "), stack)
    admission, execution = stack.partition("def _for(")[0].split("def _execution(")
    attempts, _, around = execution.partition("return stacked(")
    layer = (
        r"^ {12}(?:\(.*?, |inner=)(?:parts\.|self\._?)?(?:tracer\.masker\.)?"
        r"([\w.]+)(?:\(.*\))?\)?,(?:  #.*)?$"
    )
    layers = [name for part in (admission, around, attempts) for name in re.findall(layer, part, re.M)]
    assert first_column("The layers") == re.findall(
        r"\w+", " ".join(["replay", *layers]).replace("execute", "")
    )
