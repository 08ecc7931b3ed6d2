"""Connects the gateway to the business, with the commands that an operator would type."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_reach.demo.business import Business

TENANT = "shop"
CONNECTORS = Path(__file__).parent / "connectors"
# No `crm.delete`, which a scene is refused for.
SCOPES = ["crm.read", "tickets.*", "stock.read", "reports.*", "mail.send"]


class CommandFailed(Exception):
    pass


@dataclass
class Operator:
    """Runs `agent-reach` commands against the demo's gateway."""

    home: Path
    variables: Mapping[str, str]

    def run(self, *args: str, stdin: str = "") -> Any:
        done = subprocess.run(
            [sys.executable, "-m", "agent_reach", *args, "--json"],
            input=stdin.encode(),
            capture_output=True,
            cwd=self.home,
            env={**os.environ, **self.variables, "AGENT_REACH_HOME": str(self.home)},
            timeout=60,
        )
        if done.returncode:
            said = (done.stdout + done.stderr).decode(errors="replace").strip()
            raise CommandFailed(f"`agent-reach {' '.join(args)}` failed: {said}")
        return json.loads(done.stdout)


def onboard(home: Path, business: Business, business_url: str) -> dict[str, str]:
    """Create the tenant, its credentials, its connectors and one app. Returns the app's keys."""
    operator = Operator(home, {"BUSINESS_URL": business_url, "CRM_CLIENT_SECRET": business.crm_client_secret})
    operator.run("tenant", "create", TENANT)

    # `${VAR}` is for manifests, so the Python connector gets this run's port in a copy.
    stock = home / "stock.py"
    source = (CONNECTORS / stock.name).read_text(encoding="utf-8")
    stock.write_text(source.replace("http://127.0.0.1:9000", business_url), encoding="utf-8")
    files = [stock, *(CONNECTORS / f"{name}.yaml" for name in ("tickets", "reports", "mail"))]

    office = [f"--connector={name}" for name in ("tickets", "stock.*", "reports", "mail")]
    commands: list[tuple[list[str], str]] = [
        (["app", "create", "assistant", *(f"--scope={scope}" for scope in SCOPES)], ""),
        (["credential", "set", "crm", "--connector=crm", f"--file={CONNECTORS}/crm-credential.yaml"], ""),
        (["credential", "set", "office", *office, "--stdin"], business.api_key),
        *((["connector", "register", str(file)], "") for file in files),
    ]
    # Side by side, as most of a command's time is Python starting.
    with ThreadPoolExecutor(4) as pool:
        app, *_ = pool.map(lambda each: operator.run(*each[0], "--tenant", TENANT, stdin=each[1]), commands)
    # Last, as its fallback is an action of the help desk.
    operator.run("connector", "register", str(CONNECTORS / "crm.yaml"), "--tenant", TENANT)
    return dict(app)
