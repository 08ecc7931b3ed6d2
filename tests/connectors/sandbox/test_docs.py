import re
import subprocess
import sys
from pathlib import Path

from agent_reach.connectors.base import Success

PAGE = (Path(__file__).parents[3] / "docs/reference/python-connectors.md").read_text()
FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))


async def test_the_example_connector_runs_in_the_sandbox(open_connector, upstream):
    async def credential(name, scope):
        return f"{name}-{scope}"

    url, seen = upstream
    stock = await open_connector(source=FILES["stock.py"].replace("http://127.0.0.1:9000", url))
    assert await stock.run(sku="A/1", get_credential=credential) == Success({"units": 7})
    assert (seen[0].query["sku"], seen[0].headers["Authorization"]) == ("A/1", "Bearer warehouse-read")


def test_the_example_tests_pass(tmp_path):
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "4 passed" in done.stdout, done.stdout
