"""Each guide runs as written, from an empty folder to its end."""

import os
import re
import signal
import time

import pytest

from tests.support.browser import browser
from tests.support.docs import Reader, is_shown
from tests.support.oauth_client import oauth_client
from tests.support.services import program


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    program("curl")
    with Reader(tmp_path_factory.mktemp("guides")) as reader:
        reader.shell("agent-reach serve &")
        yield reader


@pytest.fixture
def reader(serving, tmp_path):
    """Has nothing but a running gateway, in which each guide makes a tenant of its own."""
    with Reader(tmp_path) as reader:
        reader.ports, reader.env = dict(serving.ports), dict(serving.env)
        yield reader


def parts(reader, guide, *marks):
    """The guide, cut at the places where its reader waits or acts outside the shell."""
    found = re.split("|".join(map(re.escape, marks)), reader.open(f"docs/guides/{guide}.md"))
    assert len(found) == len(marks) + 1
    return found


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("guide", "outputs"), [("mcp-servers", 5), ("injection", 3), ("troubleshooting", 12)]
)
def test_a_guide_that_needs_only_a_shell(reader, guide, outputs):
    assert reader.follow(reader.open(f"docs/guides/{guide}.md")) == outputs


def test_connecting_an_api(reader):
    start, drafting, rest = parts(reader, "connect-an-api", "Once it says that it is serving", "press Ctrl-C")
    assert reader.follow(start) == 4
    wait_for(lambda: "Serving a draft" in reader.log.read_text())
    assert reader.follow(drafting) == 1
    shown = re.search(r"```console\n(.*?)```", drafting, re.S)[1]
    wait_for(lambda: is_shown(shown, reader.log.read_text()))
    os.killpg(reader.groups[-1], signal.SIGTERM)
    wait_for(lambda: reader.shell("agent-reach draft list --json").strip() == "[]")
    assert reader.follow(rest) == 3


def test_mailing_a_report(reader):
    start, rest = parts(reader, "report-with-approval", "A moment later")
    assert reader.follow(start) == 4
    wait_for(lambda: '"accepted"' not in reader.shell("ask"))
    assert reader.follow(rest) == 2


async def test_signing_employees_in(reader):
    start, connected, rest = parts(
        reader, "employee-sign-in", "Open it in your browser", "Add that as a remote"
    )
    assert reader.follow(start) == 3
    link = re.search(r'"url": "(.*)"', reader.shell("call_as ann"))[1]
    async with browser("ann") as anns:
        page = await anns.open(link)
        anns.login = "ann-at-wiki"
        await anns.press(page, "Connect")
        anns.login = "ann"
        assert reader.follow(connected) == 2
        gateway = f"http://127.0.0.1:{reader.ports['8080']}"
        async with oauth_client(f"{gateway}/apps/{reader.env['APP_ID']}/mcp", anns) as client:
            result = await client.call_tool("wiki__whoami", {})
        assert result.structured_content["data"] == {"sub": "ann-at-wiki"}
        assert "Desk" in (await anns.open(f"{gateway}/me?tenant=staff")).text
    assert reader.follow(rest) == 1


def test_going_to_production(tmp_path, postgres):
    program("openssl")
    with Reader(tmp_path) as reader:
        reader.env |= {"DATABASE_URL": postgres.new_database(), "no_proxy": "127.0.0.1,localhost"}
        assert reader.follow(reader.open("docs/guides/production.md")) == 6
