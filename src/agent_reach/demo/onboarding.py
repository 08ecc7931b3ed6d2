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
SCOPES = ["crm.read", "tickets.*", "stock.read", "reports.*", "mail.*", "bank.transfer"]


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


def onboard(operator: Operator, business: Business) -> dict[str, str]:
    """Create the tenant, its connectors, its credentials, its policy and one app. Returns the app's keys."""
    (folder := operator.home / "folder" / TENANT).mkdir(parents=True)
    # `${VAR}` is for manifests, so the Python connector gets this run's port in a copy.
    stock = folder / "stock.py"
    source = (CONNECTORS / stock.name).read_text(encoding="utf-8")
    source = source.replace("http://127.0.0.1:9000", operator.variables["BUSINESS_URL"])
    stock.write_text(source, encoding="utf-8")
    files = [
        stock,
        *(
            CONNECTORS / f"{name}.yaml"
            for name in ("crm", "tickets", "reports", "mail", "post", "weekly", "bank")
        ),
    ]
    tenant = {
        "apps": {"assistant": {"scopes": SCOPES}},
        "connectors": [{"file": str(each)} for each in files],
        "policy": str(Path(__file__).parent / "policy.yaml"),
    }
    (folder / "tenant.yaml").write_text(json.dumps(tenant), encoding="utf-8")
    [app] = operator.run("apply", str(folder.parent))["new_apps"]

    office = [f"--connector={name}" for name in ("tickets", "stock.*", "reports", "mail", "bank")]
    credentials = [
        (["crm", "--connector=crm", f"--file={CONNECTORS}/crm-credential.yaml"], ""),
        (["office", *office, "--stdin"], business.api_key),
    ]
    # Side by side, as most of a command's time is Python starting.
    with ThreadPoolExecutor() as pool:
        command = "credential", "set", "--tenant", TENANT
        list(pool.map(lambda each: operator.run(*command, *each[0], stdin=each[1]), credentials))
    return dict(app)
