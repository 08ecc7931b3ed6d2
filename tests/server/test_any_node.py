"""What one node began, another goes on with."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import psycopg
import pytest
from yarl import URL

from tests.server.nodes import caught_up, cluster, through
from tests.support.docs import is_shown
from tests.support.gateway import action, new_tenant
from tests.support.redis import redis_server
from tests.support.upstream import Gate, eventually, silence

PAGE = Path(__file__).parents[2] / "docs/reference/cluster.md"
SET_UP, CHECK, READY, LIST_NODES, LISTED = re.findall(r"^```\w+\n(.*?)^```", PAGE.read_text(), re.S | re.M)


def shell(code):
    command = ["bash", "-ec", f"export no_proxy=127.0.0.1\n{code}"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, postgres):
    """Set up as the docs say, but for where the servers are."""
    env = dict(re.findall(r"^(AGENT_REACH_\w+)=(.*)", shell(f"unset ${{!AGENT_REACH_@}}\n{SET_UP}env"), re.M))
    del env["AGENT_REACH_DATABASE_URL"]
    folder = tmp_path_factory.mktemp("cluster")
    with redis_server() as redis, cluster(folder, 2, postgres, env=env | redis.env) as started:
        yield started


@pytest.fixture
async def shops(nodes, upstream):
    async with new_tenant(nodes[0], upstream) as shop:
        await shop.register(
            action("look", "GET"),
            action("pay", timeout=120),
            action("export", deferred={"param": "notify"}),
            action("refund", approval=True),
            action("hurry", timeout=0.5),
            breaker={"failures": 1},
        )
        await caught_up(shop, nodes)
        yield [through(shop, node) for node in nodes]


def test_nodes_that_start_together_make_one_schema_and_one_of_each_key(nodes):
    with psycopg.connect(nodes[0].env["AGENT_REACH_DATABASE_URL"]) as connection:
        for table in ("alembic_version", "data_key", "secret", "operator"):
            assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (1,)


def test_the_check_in_the_docs(nodes):
    assert shell(CHECK.replace("http://127.0.0.1:8080", nodes[1].url)) == READY.strip()


def test_the_list_of_nodes_in_the_docs(nodes):
    listed = nodes[0].cli(*LIST_NODES.split()[1:], env=nodes[0].env).stdout

    assert is_shown(LISTED, listed)
    assert listed.count("running") == len(nodes)


@pytest.mark.parametrize("key", ["k", None])
async def test_a_write_sent_to_all_nodes_at_once_leaves_once(shops, upstream, key):
    replies = await asyncio.gather(*[shop.invoke("pay", idempotency_key=key, wait=60) for shop in shops * 8])

    assert len({reply.task_id for reply in replies}) == 1
    assert sum(reply.status == "success" for reply in replies) == (16 if key else 1)
    assert len(upstream.received) == 1


async def test_a_poll_is_answered_when_another_node_ends_the_task(shops, upstream):
    upstream.on("/pay", gate := Gate())
    reply = await shops[0].invoke("pay", wait=0)
    assert (await shops[1].task(reply.task_id))["state"] == "EXECUTING"

    polling = asyncio.create_task(shops[1].task(reply.task_id, wait=60))
    gate.open()

    assert (await polling)["state"] == "SUCCEEDED"


async def test_a_cancel_reaches_the_node_that_runs_the_task(shops, upstream):
    upstream.on("/pay", silence)
    reply = await shops[0].invoke("pay", wait=0)
    await upstream.arrival()

    await shops[1].request("POST", f"/v1/tasks/{reply.task_id}/cancel")

    task = await shops[1].task(reply.task_id, wait=60)
    assert (task["state"], task["result"]["error"]["code"]) == ("UNKNOWN", "cancelled")


async def test_a_completion_url_is_good_at_another_node(shops, upstream):
    reply = await shops[0].invoke("export", wait=0)
    await upstream.arrival()

    url = URL(upstream.received[0].json["notify"])
    status, _ = await shops[1].request("POST", url.path_qs, json={"data": {"rows": 3}})

    assert status == 200
    assert (await shops[0].task(reply.task_id, wait=60))["result"]["data"] == {"rows": 3}


async def test_of_approvals_at_all_nodes_at_once_one_counts(shops, upstream):
    reply = await shops[0].invoke("refund")

    answers = await asyncio.gather(
        *[shop.admin("POST", f"approvals/{reply.task_id}/approve") for shop in shops], return_exceptions=True
    )

    assert [each.code for each in answers if isinstance(each, Exception)] == ["conflict"]
    assert (await shops[1].task(reply.task_id, wait=60))["state"] == "SUCCEEDED"
    assert len(upstream.received) == 1


async def test_nodes_stay_ready_and_serve_reads_while_the_database_is_frozen(shops, postgres, upstream):
    async def all_are(status):
        answers = [await shop.request("GET", "/readyz") for shop in shops]
        assert {code for code, _ in answers} == {200}
        return all(body == {"status": status} for _, body in answers)

    with postgres.frozen():
        writing = asyncio.create_task(shops[0].invoke("hurry"))
        await eventually(lambda: all_are("degraded"))
        reads = [await shop.invoke("look") for shop in shops]
    await eventually(lambda: all_are("ready"))

    assert [read.status for read in reads] == ["success", "success"]
    # The write's time ran out unsent, which is not held against its system.
    assert (await writing).error.code in ("timeout", "unavailable")
    assert (await shops[0].invoke("look")).status == "success"
    assert upstream.at("/hurry") == []
    await eventually(lambda: shops[0].admin("GET", "traces", tenant=shops[0].name))


async def test_a_draft_is_served_saved_and_ended_through_any_node(shops, nodes, upstream):
    here, there = shops

    def file(path):
        manifest = {"kind": "http", "name": "crm", "version": "1.0.0", "base_url": upstream.url}
        actions = [action("pay", path=path), action("refund", approval=True)]
        return {"filename": "crm.json", "text": json.dumps(manifest | {"actions": actions})}

    draft = await here.admin("POST", "drafts", file("/first") | {"tenant": here.name, "apps": ["agent"]})
    await caught_up(here, nodes)
    await there.invoke("pay", idempotency_key="1")
    await there.admin("PUT", f"drafts/{draft['draft_id']}", file("/second"))
    await caught_up(here, nodes)
    assert [(await here.invoke("pay", idempotency_key=key)).replayed for key in "12"] == [True, False]
    await here.admin("DELETE", f"drafts/{draft['draft_id']}")
    await caught_up(here, nodes)
    assert [(await there.invoke("pay", idempotency_key=key)).replayed for key in "23"] == [True, False]
    assert [each.path for each in upstream.received] == ["/first", "/second", "/pay"]
