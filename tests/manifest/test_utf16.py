"""A manifest as Windows PowerShell saves it: UTF-16 with a byte order mark, and CRLF."""

import asyncio

import aiohttp
import pytest

from tests.console.visitor import signed_in

MANIFEST = """\ufeffkind: http
name: {name}
version: 1.0.0
base_url: {url}
actions:
  - name: {name}.get
    description: 查询客户。
    input_schema: {{type: object}}
    request: {{method: GET, path: /客户}}
""".replace("\n", "\r\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
async def test_it_is_read_by_every_way_in(shop, upstream, tmp_path, encoding):
    def saved(name):
        (file := tmp_path / f"{name}.yaml").write_bytes(
            MANIFEST.format(name=name, url=upstream.url).encode(encoding)
        )
        return file

    async def cli(*args):
        done = await asyncio.to_thread(shop.gateway.cli, *args)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "/%E5%AE%A2%E6%88%B7" in await cli("connector", "try", saved("tried"), "tried.get")
    await cli("connector", "register", saved("registered"), "--tenant", shop.name)

    (folder := tmp_path / "tenants" / shop.name).mkdir(parents=True)
    saved("applied").rename(folder / "applied.yaml")
    (folder / "tenant.yaml").write_text("\ufeffconnectors:\r\n  - file: applied.yaml\r\n", encoding)
    await cli("apply", folder.parent)

    visitor = await signed_in(shop)
    form = (await visitor.open("register")).form("register")
    upload = aiohttp.FormData(dict(form.form_values()) | {"tenant": shop.name})
    upload.add_field("file", saved("uploaded").read_bytes(), filename="uploaded.yaml")
    page = await visitor.request("POST", form.action, data=upload)
    assert "is registered" in page.text

    for name in ("registered", "applied", "uploaded"):
        assert (await shop.invoke(f"{name}.get")).ok
    assert len(upstream.at("/客户")) == 3
