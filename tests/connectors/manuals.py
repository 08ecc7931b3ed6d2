"""The manifest on a kind's docs page, and manifests written by tests."""

import json
import re
from pathlib import Path

from ruamel.yaml import YAML


def documented(kind, number=0):
    page = (Path(__file__).parents[2] / "docs/reference/kinds" / f"{kind}.md").read_text()
    return YAML(typ="safe").load(re.findall(r"```yaml\n(.*?)```", page, re.S)[number])


def action(name, *params, **keys):
    """It takes any value for each of `params`."""
    schema = {"type": "object", "properties": {param: {} for param in params}}
    return {"name": name, "description": f"Does {name}.", "input_schema": schema, **keys}


async def register(shop, manifest):
    return await shop.register_file("it.json", json.dumps({"name": "it", "version": "1.0.0"} | manifest))


async def health(shop):
    """The status of the doctor's last step, which is the kind's own check."""
    return (await shop.admin("POST", "connectors/it/doctor", tenant=shop.name))["steps"][-1]["status"]
