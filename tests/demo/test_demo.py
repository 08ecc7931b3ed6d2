"""`agent-reach demo`, run as a user runs it."""

import io
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from pypdf import PdfReader

from agent_reach.demo.pdf import pdf_of

DEMO = [sys.executable, "-m", "agent_reach", "demo"]


@pytest.fixture
def scratch(tmp_path):
    """The demo's TMPDIR. Every process that it starts inherits this, which is how they are found."""
    (folder := tmp_path / "scratch").mkdir()
    return folder


@pytest.fixture
def env(scratch):
    return os.environ | {"TMPDIR": str(scratch), "NO_COLOR": "1", "TERM": "dumb", "no_proxy": "127.0.0.1"}


def assert_nothing_left(scratch, processes=()):
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("TMPDIR", "").startswith(str(scratch)):
            processes = [*processes, process]
    assert [each.cmdline() for each in processes if alive(each)] == []
    assert list(scratch.iterdir()) == []


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def in_a_terminal(env):
    """Yields the demo's process, the leader of its own group as under a shell, and its screen."""
    ours, theirs = pty.openpty()
    demo = subprocess.Popen(DEMO, stdin=theirs, stdout=theirs, stderr=theirs, env=env, start_new_session=True)
    os.close(theirs)
    with demo, os.fdopen(ours, encoding="utf-8") as screen:
        try:
            yield demo, screen
        finally:
            demo.terminate()


def read_until(screen, text):
    shown = ""
    with suppress(OSError):  # How Linux says that the terminal has closed.
        while text not in shown and (line := screen.readline()):
            shown += line
    assert text in shown
    return shown


def test_the_scenes_go_as_told_and_the_users_own_gateway_is_left_alone(env, scratch, tmp_path):
    env |= {
        "AGENT_REACH_HOME": str(tmp_path / "real-home"),
        "AGENT_REACH_DATABASE_URL": f"sqlite:///{tmp_path}/real.db",
        "AGENT_REACH_ADMIN_URL": "not a URL",
        "AGENT_REACH_ADMIN_TOKEN": "real",
    }
    done = subprocess.run([*DEMO, "--json"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    scenes = {scene["name"]: scene["steps"] for scene in json.loads(done.stdout)["scenes"]}

    def outline(name):
        return [step["reply"]["status"] if "reply" in step else step["found"] for step in scenes[name]]

    assert outline("A success") == ["success", 1]
    assert outline("A Python connector") == ["success"]
    assert outline("A repaired call") == ["success"]
    assert outline("A denied scope") == ["rejected", 0]
    assert outline("A replayed key") == ["success", "success", 1]
    assert outline("A slow export") == ["accepted", "success", 1]
    assert outline("A lost reply") == ["unknown", "rejected", "success", 1]
    assert outline("A sick CRM") == [*["success"] * 4, 4, 5, "success"]
    _, mail, injected, asked, why, _, *transfers = scenes["An injected mail"]
    assert injected["params"]["iban"] in mail["reply"]["data"]["body"]
    assert (injected["reply"]["status"], asked["reply"]["status"]) == ("accepted", "success")
    assert "neither the user nor" in why["text"]
    assert injected["params"]["iban"] in why["text"]
    assert [each["found"] for each in transfers] == [1, 0]
    started, pdf, _, before, _, _, ended, mails, same, seen = scenes["A report, mailed through a crash"]
    assert (started["reply"]["status"], before["found"], mails["found"], same["found"]) == (
        "accepted",
        0,
        1,
        1,
    )
    assert (pdf["found"] > 5_000_000, seen["found"] < 2000) == (True, True)
    assert ended["reply"]["data"] == {"sent_to": ["finance@example.com"]}
    replies = [step["reply"] for step in scenes["A sick CRM"] if "reply" in step]
    assert [reply["degraded"] for reply in replies] == [True, True, True, True, False]
    _, broken, alert, mended = scenes["A bad canary"]
    assert broken["metadata"] == mended["metadata"]
    assert [(step["reply"]["version"], step["reply"]["status"]) for step in (broken, mended)] == [
        ("1.1.0", "business_error"),
        ("1.0.0", "success"),
    ]
    assert "Canary reports 1.1.0 was withdrawn" in alert["text"]
    lost, _, found, _ = scenes["A lost reply"]
    assert (found["reply"]["task_id"], found["reply"]["data"]) == (lost["reply"]["task_id"], {"id": "T-1"})
    assert list(tmp_path.iterdir()) == [scratch]
    assert_nothing_left(scratch)


def test_it_fails_when_the_business_counts_an_effect_twice(env, scratch):
    script = """
from agent_reach.demo.business import Business
from agent_reach.demo.main import run
from agent_reach.demo.scenes import SCENES

SCENES[:] = [each for each in SCENES if each.name in ("A success", "A replayed key")]
send = Business._send_mail

async def send_twice(self, request):
    await send(self, request)
    return await send(self, request)

Business._send_mail = send_twice
run(as_json=False)
"""
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Did not go as told: A replayed key.\n")
    assert "expected 1, got 2" in done.stdout
    assert_nothing_left(scratch)


@pytest.mark.skipif(not shutil.which("curl") and not os.environ.get("CI"), reason="needs curl")
def test_in_a_terminal_the_printed_curl_line_works_until_ctrl_c(env, scratch):
    with in_a_terminal(env) as (demo, screen):
        curl = shlex.split(re.search(r"^curl .*", read_until(screen, "Ctrl-C"), re.MULTILINE)[0])

        def send(command):
            return json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)

        assert send(curl)["data"] == {"name": "青山茶行", "level": "silver"}
        tickets = send([*curl[:-1], '{"action": "ticket.list"}'])["data"]["tickets"]
        assert [ticket["title"] for ticket in tickets] == ["Printer on fire"]
        mail = send([*curl[:-1], '{"action": "mail.send", "params": {"to": "finance", "subject": "Hi"}}'])
        assert mail["status"] == "business_error"

        started = psutil.Process(demo.pid).children(recursive=True)
        assert len(started) >= 2, "the gateway and the Python connector"
        os.killpg(demo.pid, signal.SIGINT)
        assert demo.wait(60) == 0
    assert_nothing_left(scratch, started)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_stopping_it_while_the_gateway_starts_leaves_nothing(env, scratch, number):
    with in_a_terminal(env) as (demo, screen):
        read_until(screen, "Starting")
        # The gateway has begun to fill its home.
        while not list(scratch.glob("*/*.key")):
            with pytest.raises(subprocess.TimeoutExpired):
                demo.wait(0.02)
        demo.send_signal(number)
        assert demo.wait(60) == 130
    assert_nothing_left(scratch)


def test_the_report_is_a_real_pdf():
    [page] = PdfReader(io.BytesIO(pdf_of(["Sales", "week: 51"], 1000)), strict=True).pages
    assert page.extract_text().split() == ["Sales", "week:", "51"]
