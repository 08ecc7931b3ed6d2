"""Running the examples of a page of the docs.

A page that starts from nothing has a reader, and so a gateway, of its own:

    with Reader(tmp_path) as reader:
        assert reader.follow(reader.open("docs/tutorial.md")) == 7  # The outputs that were checked.

For a page that expects a running gateway, call `reader.shell("agent-reach serve &")` first.

`open` puts free ports in the place of 8080 (the gateway), 8090 (its admin port) and 9000 to 9009 (the page's
own servers). `follow` then takes the fenced blocks in order:

- A block is saved, and not run, if the text before it ends with the name of a file of its language, in
  backticks, and a colon (Save this as `crm.py`:). A `yaml` block is always saved, under the name last
  mentioned.
- `sh` and `python` are run, and must succeed. Shell variables last from block to block, but `cd` does not.
- A line of `sh` that ends with `&` is a server, and so is each line of a block whose paragraph says "terminal
  of its own" or "another terminal". The reader waits for the port that the line names, or else for the first
  of 9000 to 9009 in a file that it names. Servers write to `reader.log`, and are stopped when the `with`
  ends.
- `text` is what the last block printed on stdout: all of it, or some whole lines in a row. `…` stands for one
  value within a line, such as an id or a time. The width of a gap between columns does not count.
- Other languages (`json`, `mermaid`, `console`, ...) are only shown. So is a block after `<!-- not run -->`.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.support.services import free_port

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.S | re.M)
PORT = re.compile(r"\b(80[89]0|900\d)\b")
EXTENSIONS = {"python": "py", "text": "txt", "javascript": "m?js", "js": "m?js", "yaml": "ya?ml"}
# A word, a string's content, or a date with its time.
VALUE = r"""(?:\d{4}-\d\d-\d\d \d\d:\d\d[\d:.]*|[^\s"]+)"""
WAIT = "for _ in $(seq 600); do (: </dev/tcp/127.0.0.1/{}) 2>/dev/null && break; kill -0 $!; sleep 0.1; done"


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def is_shown(shown, printed):
    """Whether `shown` is whole lines of `printed`."""

    def tidy(text):
        return "\n".join(re.sub(r"(?<=\S) +", " ", line).rstrip() for line in text.strip("\n").splitlines())

    pattern = VALUE.join(map(re.escape, tidy(shown).split("…")))
    return re.search(f"^{pattern}$", tidy(printed), re.M) is not None


class Reader:
    def __init__(self, folder):
        self.folder = folder
        self.log = folder.parent / f"{folder.name}-servers.log"
        self.ports = {"8080": free_port(), "8090": free_port()}
        self.groups = []
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_REACH_")}
        self.env = inherited | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "AGENT_REACH_HOME": str(folder.parent / f"{folder.name}-home"),
            "CRM_SECRET": "not-a-real-secret",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for group in reversed(self.groups):
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGTERM)
                time.sleep(0.5)
                os.killpg(group, signal.SIGKILL)

    def open(self, page):
        text = (ROOT / page).read_text()
        self.ports |= {port: free_port() for port in set(PORT.findall(text)) - set(self.ports)}
        return PORT.sub(lambda port: str(self.ports[port[0]]), text)

    def follow(self, text):
        """Says how many outputs were as shown."""
        printed, checked = "", 0
        for block in BLOCK.finditer(text):
            kind, code = block.groups()
            before = text[: block.start()].rstrip()
            paragraph = " ".join(re.split(r"\n\n|```", before)[-1].split())
            if paragraph.endswith("<!-- not run -->"):
                continue
            named = re.search(rf"`(\w[\w./-]*\.(?:{EXTENSIONS.get(kind, kind)}))`:$", paragraph)
            if named or kind == "yaml":
                file = self.folder / (named[1] if named else re.findall(r"`([\w-]+\.yaml)`", before)[-1])
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(code)
            elif kind == "text":
                assert is_shown(code, printed), f"The page shows:\n{code}\nIt printed:\n{printed}"
                checked += 1
            elif kind == "sh":
                if re.search("terminal of its own|another terminal", paragraph):
                    code = re.sub(r"(?m)^([^#\n].*[^\\&\n])$", r"\1 &", code)
                printed = self.shell(code)
            elif kind == "python":
                printed = self.run(sys.executable, "-c", code)
        return checked

    def shell(self, code):
        code, servers = re.subn(r"(?m)^((?:.*\\\n)*.*?) &(?: +#.*)?$", self._in_background, code)
        script = f"{code}\nprintf '\\0'; env -0"
        output = self.run("bash", "-aeo", "pipefail", "-c", script, lasting=servers > 0)
        printed, _, variables = output.partition("\0")
        self.env = dict(each.split("=", 1) for each in variables.split("\0") if each)
        return printed

    def _in_background(self, line):
        command = line[1]
        if "agent-reach serve" in command:
            for option, port in (("--port", "8080"), ("--admin-port", "8090")):
                command += "" if option in command else f" {option} {self.ports[port]}"
            ready = "for _ in $(seq 100); do [ -e $AGENT_REACH_HOME/gateway.json ] && break; sleep 0.1; done"
            ports = re.findall(r"--port[ =](\d+)", command)
        else:
            ready = ""
            files = [self.folder / word for word in re.findall(r"[\w-]+\.\w+", command)]
            text = " ".join([command, *(file.read_text() for file in files if file.is_file())])
            own = [str(port) for shown, port in self.ports.items() if shown.startswith("9")]
            ports = [number for number in re.findall(r"\d+", text) if number in own]
        return "\n".join([f"{command} >>{self.log} 2>&1 &", *map(WAIT.format, ports[:1]), ready])

    def run(self, *command, lasting=False):
        # Files, because a server that is left running would hold a pipe open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=out, stderr=err, start_new_session=lasting
            )
            self.groups += [process.pid] if lasting else []
            process.wait()
            out.seek(0)
            err.seek(0)
            printed = out.read()
            log = self.log.read_text()[-2000:] if self.log.exists() else ""
            assert process.returncode == 0, printed + err.read() + log
        return printed
