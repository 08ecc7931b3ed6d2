"""Files into and out of scripts."""

import asyncio
import gzip
import json
import random
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.connectors.manuals import action, register
from tests.connectors.stored_files import cut_short, download, stored, upload
from tests.support.upstream import eventually

CONTENT = random.Random(3).randbytes(1_700_001)
AS_FILE = {"response": {"file": True}}


async def offer(shop, script, *arguments, manifest=None, **keys):
    run = action("run", "file", run=["sh", "-c", script, "sh", *arguments], **keys)
    await register(shop, {"kind": "command", "actions": [run], "retry": {"max": 0}, **(manifest or {})})


async def test_the_documented_manifest(shop):
    page = (Path(__file__).parents[2] / "docs/reference/kinds/command.md").read_text()
    await register(shop, YAML(typ="safe").load(re.findall(r"```yaml\n(.*?)```", page, re.S)[1]))
    for content in (CONTENT, b"short"):
        packed = (await shop.invoke("file.compress", {"file": await upload(shop, content)}, wait=60)).data
        assert (packed["name"], packed["content_type"]) == ("packed.gz", "application/gzip")
        assert gzip.decompress(await download(shop, packed["file"])) == content


@pytest.mark.parametrize("script", ["cat", "cat /dev/stdin"])
async def test_a_file_is_the_standard_input(shop, script):
    await offer(shop, script, stdin="params.file", manifest={"files": {}})
    reply = await shop.invoke("run", {"file": await upload(shop, CONTENT)}, wait=60)
    assert await download(shop, reply.data["file"]) == CONTENT
    assert (await shop.invoke("run", {"file": await upload(shop, b"text\n")})).data == "text"


async def test_copies_have_plain_names_and_end_with_the_run(shop):
    await offer(shop, 'cat "$@" >&2 && cat', "{file}", stdin="params", stdout="json", manifest={"files": {}})
    files = [await upload(shop, b"x", name) for name in ("周报 $(x).pdf", "-rf", "-rf")]

    paths = [Path(each) for each in (await shop.invoke("run", {"file": files})).data["file"]]

    assert [path.name for path in paths] == ["周报___x_.pdf", "rf", "rf"]
    assert len(set(paths)) == 3 and not paths[0].parents[1].exists()


async def test_a_file_that_is_foreign_or_cut_short_starts_no_program(shop, tmp_path):
    await offer(shop, 'touch "$2"', "{file}", str(tmp_path / "ran"))
    foreign = await upload(shop, b"x", app=await shop.new_app("*"))
    cut_short(shop, damaged := await upload(shop, CONTENT), parts=1)
    replies = [await shop.invoke("run", {"file": file}) for file in (foreign, damaged)]
    assert [(each.status, each.error.code) for each in replies] == [
        ("rejected", "not_found"),
        ("system_error", "unavailable"),
    ]
    assert not (tmp_path / "ran").exists()


async def test_text_is_a_file_on_request_unless_it_is_a_refusal(shop):
    rules = {"file": True, "error_when": "error"}
    await offer(shop, "cat", stdin="params.file", stdout="json", filename="'清单.csv'", response=rules)
    data = (await shop.invoke("run", {"file": "茶,2\n"})).data
    assert (data["name"], data["content_type"]) == ("清单.csv", "text/csv; charset=utf-8")
    assert await download(shop, data["file"]) == "茶,2\n".encode()
    assert (await shop.invoke("run", {"file": json.dumps({"error": "No."})})).status == "business_error"


async def test_a_failed_run_stores_nothing(shop):
    await offer(
        shop, "head -c 2000000 /dev/zero; echo No >&2; exit 3", exit_codes={"business": [3]}, **AS_FILE
    )
    before, reply = stored(shop), await shop.invoke("run")
    assert (reply.status, reply.error.message) == ("business_error", "No")
    assert stored(shop) <= before


@pytest.mark.parametrize(("effect", "status"), [("write", "success"), ("read", "system_error")])
async def test_a_refused_file_does_not_hide_that_a_write_was_done(shop, effect, status):
    await shop.credential("login", "open-sesame-42")
    await offer(shop, "echo $KEY", effect=effect, manifest={"credentials": {"KEY": "login"}}, **AS_FILE)
    reply = await shop.invoke("run")
    assert (reply.status, reply.data) == (status, None)
    assert "holds a credential" in (reply.error.message if reply.error else reply.warnings[0])


HOLDER = """
import asyncio, pathlib, sys
from agent_reach.net.folders import guarded_folder

async def main():
    async with guarded_folder(pathlib.Path(sys.argv[1])) as folder:
        pathlib.Path(folder, "plain").write_text("x")
        print(flush=True)
        await asyncio.sleep(60)

asyncio.run(main())
"""


async def test_copies_are_removed_when_their_process_is_killed(tmp_path):
    holder = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOLDER, tmp_path, stdout=subprocess.PIPE
    )
    await holder.stdout.readline()
    assert list(tmp_path.glob("*/plain"))
    holder.send_signal(signal.SIGKILL)
    await holder.communicate()
    await eventually(lambda: not list(tmp_path.iterdir()))


async def test_a_store_that_is_slower_than_the_timeout_leaves_a_write_a_success(shop, tmp_path):
    script = 'touch "$1/begun"; until [ -e "$1/go" ]; do sleep 0.02; done; echo done'
    await offer(shop, script, str(tmp_path), timeout=3, **AS_FILE)
    call = asyncio.create_task(shop.invoke("run", wait=60))
    await eventually((tmp_path / "begun").exists)

    with closing(sqlite3.connect(shop.gateway.home / "gateway.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        (tmp_path / "go").touch()
        await asyncio.sleep(3)

    reply = await call
    assert (reply.status, await download(shop, reply.data["file"])) == ("success", b"done\n")


async def test_a_failing_canarys_read_is_compared_with_the_same_file(shop, tmp_path):
    for version, script, options in [
        ("1.0.0", 'cp "$1" "$2"', {}),
        ("1.1.0", "exit 1", {"canary_percent": 99}),
    ]:
        run = action(
            "run", "file", effect="read", run=["sh", "-c", script, "sh", "{file}", str(tmp_path / "seen")]
        )
        manifest = {"kind": "command", "name": "it", "version": version, "breaker": False, "actions": [run]}
        body = {"tenant": shop.name, "filename": "it.json", "text": json.dumps(manifest)}
        await shop.admin("POST", "connectors", body | options)
    params = {"file": await upload(shop, b"same")}
    sessions = (f"s{number}" for number in range(1000))
    while (await shop.invoke("run", params, session_id=(session := next(sessions)))).ok:
        (tmp_path / "seen").unlink()

    async def compared():
        if (tmp_path / "seen").exists():
            return (tmp_path / "seen").read_bytes() == b"same"
        assert (await shop.invoke("run", params, session_id=session)).version == "1.1.0"
        return False

    await eventually(compared)


async def test_a_pdf_is_known_by_its_first_bytes_and_text_in_another_charset_is_no_file(shop):
    await offer(shop, "cat", stdin="params.file", effect="read")
    data = (await shop.invoke("run", {"file": "%PDF-1.7"})).data
    assert (data["name"], data["content_type"]) == ("output.pdf", "application/pdf")
    reply = await shop.invoke("run", {"file": await upload(shop, "库存不足，请稍后".encode("gbk"))})
    assert "`encoding`" in reply.error.message
