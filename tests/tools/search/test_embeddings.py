"""Search with the real all-MiniLM-L6-v2."""

import asyncio
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from agent_reach.tools.search.finder import ModelUnusable
from tests.support.gateway import action, new_tenant
from tests.support.search_model import MODEL, model_folder


@pytest.fixture(scope="module")
def folder():
    return model_folder()


async def test_meaning_counts_once_the_vectors_are_there(library, tool, folder):
    await library.search.use_model(folder)
    tools = [
        tool("mail.send", "Send a message to one address."),
        tool("order.refund", "Reimburse a payment."),
        tool("weather.get", "Forecast of rain and temperature."),
        tool("invoice.issue", "开具增值税发票。"),
    ]
    app = await library.register("shop", tools)
    assert await library.names(app, "do I need an umbrella") == []
    assert await library.names(app, "rain") == ["weather.get"]

    await library.embed_all()
    assert await library.names(app, "do I need an umbrella \ud83d", 1) == ["weather.get"]
    assert await library.names(app, "give my money back", 1) == ["order.refund"]
    assert await library.names(app, "帮我开发票", 1) == ["invoice.issue"]
    assert await library.names(replace(app, scopes=["mail.*"]), "umbrella") == ["mail.send"]

    await library.register("shop", [tool("taxi.book", "Hire a cab.")], "taxi")
    assert await library.names(app, "cab") == ["taxi.book"]
    await library.embed_all()
    assert await library.names(app, "I want a ride to the airport", 1) == ["taxi.book"]


async def test_the_model_raises_recall_on_public_data(library, public_set, folder):
    tools, queries = public_set("metatool")
    app = await library.register("metatool", tools)
    by_words = statistics.mean(await library.hits(app, queries[::5]))
    await library.search.use_model(MODEL)
    await library.embed_all()
    assert statistics.mean(await library.hits(app, queries[::5])) >= by_words + 0.1


async def test_a_broken_model_or_a_missing_extra_is_named(library, folder, tmp_path, monkeypatch):
    (tmp_path / "tokenizer.json").symlink_to(Path(folder, "tokenizer.json"))
    with pytest.raises(ModelUnusable, match=r"there is no file .*model\.onnx"):
        await library.search.use_model(str(tmp_path))
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(ModelUnusable, match="cannot be loaded"):
        await library.search.use_model(str(tmp_path))

    monkeypatch.delitem(sys.modules, "agent_reach.tools.search.embeddings")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModelUnusable, match=r"agent-reach-gateway\[embeddings\]"):
        await library.search.use_model(folder)


async def test_a_gateway_embeds_what_is_registered(own_gateway, upstream, folder):
    async with new_tenant(own_gateway(env={"AGENT_REACH_SEARCH_MODEL": folder}), upstream) as shop:
        await shop.register(
            action("mail.send", description="Send a message to one address."),
            action("order.refund", description="Reimburse a payment."),
        )
        async with asyncio.timeout(60):
            while not (tools := (await shop.request("GET", "/v1/tools/search?q=my+money+back"))[1]["tools"]):
                await asyncio.sleep(0.1)
    assert tools[0]["action"] == "order.refund"


def test_a_gateway_does_not_start_without_its_model(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_REACH_HOME", str(tmp_path))
    monkeypatch.setenv("AGENT_REACH_SEARCH_MODEL", str(tmp_path / "absent"))
    command = [sys.executable, "-m", "agent_reach", "serve", "--port", "0", "--admin-port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "cannot start: AGENT_REACH_SEARCH_MODEL" in done.stderr
    assert "Traceback" not in done.stderr
