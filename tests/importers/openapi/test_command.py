"""The command, as the docs page uses it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[3] / "docs/reference/openapi.md").read_text(encoding="utf-8")


def test_the_docs_example_and_that_an_edit_is_never_lost(tmp_path):
    source, command, manifest = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)[:3]
    (tmp_path / "orders-api.yaml").write_text(source)
    output = tmp_path / "orders.yaml"

    def run(*more):
        args = [sys.executable, "-m", "agent_reach", *shlex.split(command)[1:], *more]
        return subprocess.run(args, cwd=tmp_path, capture_output=True, text=True)

    assert "Check orders.cancelOrder" in run().stdout
    assert output.read_text().partition("\n")[2] == manifest
    report = json.loads(run("--json", "--base-url", "${ORDERS_URL}").stdout)
    assert (report["actions"], report["skipped"]) == (1, [])
    assert 'base_url: "${ORDERS_URL}"' in output.read_text()

    output.write_text(edited := output.read_text().replace("1.0.0", "1.0.1"))
    refusal = run()
    assert refusal.returncode == 1 and "--force" in refusal.stderr and output.read_text() == edited
    assert run("--force").returncode == 0 and output.read_text().endswith(manifest)
