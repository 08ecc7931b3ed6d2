"""Only an admin may register what runs a program or opens a file on the gateway's machine."""

import json

import pytest

from tests.connectors.manuals import action

SELECT = {"kind": "sql", "actions": [action("a", statement="SELECT 1")]}


@pytest.mark.parametrize("case", ["command", "mcp", "sqlite", "postgres"])
async def test_a_maintainer_registers_nothing_that_touches_the_host(shop, tmp_path, case):
    touch = ["touch", str(tmp_path / "ran")]
    manifest = {
        "command": {"kind": "command", "actions": [action("a", run=touch)]},
        "mcp": {"kind": "mcp", "command": touch},
        "sqlite": SELECT | {"url": f"sqlite://{tmp_path}/shop.db"},
        "postgres": SELECT | {"url": "postgresql://127.0.0.1/shop", "auth": {"credential": "login"}},
    }[case]
    grant = {"name": shop.name, "role": "maintainer", "tenants": [shop.name]}
    headers = {"Authorization": f"Bearer {(await shop.admin('POST', 'operators', grant))['token']}"}
    text = json.dumps(manifest | {"name": "it", "version": "1.0.0"})
    body = {"tenant": shop.name, "filename": "it.json", "text": text}

    url = f"{shop.gateway.admin_url}/admin/v1/connectors"
    async with shop.http.post(url, json=body, headers=headers) as response:
        said = await response.text()

    assert response.ok == (case == "postgres"), said
    assert response.ok or "on the gateway's machine" in said
    assert not (tmp_path / "ran").exists()
