import asyncio
import itertools
import json
import subprocess
from pathlib import Path

import yaml
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.api.mcp.library import serving_library
from tests.connectors.mcp_support import NEW, OLD, Server, failing, in_front_of, register
from tests.support.gateway import action, new_tenant
from tests.support.services import program
from tests.support.upstream import answer, eventually

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def promtool(*args, text=None):
    done = subprocess.run([program("promtool"), *args], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def scrape(shop, token):
    headers = {"Authorization": f"Bearer {token}"}
    async with shop.http.get(f"{shop.gateway.admin_url}/metrics", headers=headers) as response:
        return response.status, await response.text()


def spans_at(receiver, trace=TRACE):
    requests = [ExportTraceServiceRequest.FromString(each.body) for each in receiver.at("/v1/traces")]
    scopes = [scope for each in requests for own in each.resource_spans for scope in own.scope_spans]
    return [span for scope in scopes for span in scope.spans if span.trace_id.hex() == trace]


def attributes_of(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


async def check_the_spans_of_mcp(shop, upstream, folder):
    """As the server of one client, and as the client of a program and of another gateway."""
    server = Server(folder, NEW)
    act = (await register(shop, server.where))["connectors"][0]["actions"][0]["name"]
    async with new_tenant(shop.gateway, upstream) as inner:
        await inner.register(action("far", "GET"))
        far = (await in_front_of(shop, inner, name="inner"))["connectors"][0]["actions"][0]["name"]
    traces = (f"{number:032x}" for number in itertools.count(1))

    async def spans_of(tool, arguments, count):
        trace = next(traces)
        params = {"name": tool, "arguments": arguments, "_meta": {"traceparent": f"00-{trace}-{CALLER}-01"}}
        headers = {"MCP-Protocol-Version": OLD, "Accept": "application/json, text/event-stream"}
        message = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}
        await shop.request("POST", "/mcp", headers=headers, json=message)
        return trace, count

    asked = [
        await spans_of(act, {"say": "in-result"}, 2),
        await spans_of(act, failing("in-result"), 2),
        await spans_of(act, {"error": {"code": -32050, "message": "in-result"}}, 2),
        await spans_of("stray", {}, 1),
        await spans_of(far, {}, 4),
    ]
    await eventually(lambda: all(len(spans_at(upstream, trace)) == count for trace, count in asked))
    good, failed, refused, stray, chained = (
        sorted(spans_at(upstream, trace), key=lambda span: span.start_time_unix_nano) for trace, _ in asked
    )

    def standard(span):
        return {key: value for key, value in attributes_of(span).items() if not key.startswith("agent_reach")}

    call = {"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool"}
    assert [(each.name, each.kind) for each in good] == [(f"tools/call {act}", 2), ("tools/call act", 3)]
    assert standard(good[0]) == call | {
        "gen_ai.tool.name": act,
        "mcp.protocol.version": OLD,
        "jsonrpc.request.id": "7",
        "network.transport": "tcp",
        "network.protocol.name": "http",
    }
    as_client = standard(good[1])
    assert as_client.pop("jsonrpc.request.id").isdigit()
    assert as_client == call | {
        "gen_ai.tool.name": "act",
        "mcp.protocol.version": NEW,
        "network.transport": "pipe",
    }
    assert good[1].span_id.hex() in server.noted("tools/call")[0]["_meta"]["traceparent"]

    errors = [(standard(each)["error.type"], each.status.code) for each in (failed[1], refused[1], *stray)]
    assert errors == [("tool_error", 2), ("-32050", 2), ("-32602", 2)]
    assert (standard(refused[1])["rpc.response.status_code"], stray[0].name) == ("-32050", "tools/call")
    assert standard(failed[0])["error.type"] == "tool_error"
    assert [each.parent_span_id for each in chained[1:]] == [each.span_id for each in chained[:-1]]
    assert (
        f"{standard(chained[1])['server.address']}:{standard(chained[1])['server.port']}" in shop.gateway.url
    )


async def check_the_spans_of_prompts_and_resources(shop, upstream):
    trace = "f" * 32
    headers = {"traceparent": f"00-{trace}-{CALLER}-01", "Accept": "application/json, text/event-stream"}
    async with serving_library() as library:
        library.shelf["lib://in-result"] = "in-result"
        await register(shop, library.where, name="lib")
        for method, params in (
            ("prompts/get", {"name": "lib__review", "arguments": {"book": "lib://in-result"}}),
            ("resources/read", {"uri": "reach://mcp/lib/lib://in-result"}),
        ):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            assert "result" in (await shop.request("POST", "/mcp", headers=headers, json=message))[1]
    await eventually(lambda: len(spans_at(upstream, trace)) == 4)
    spans = {(each.name, each.kind): attributes_of(each) for each in spans_at(upstream, trace)}
    assert {key: each.get("gen_ai.prompt.name") for key, each in spans.items()} == {
        ("prompts/get lib__review", 2): "lib__review",
        ("prompts/get review", 3): "review",
        ("resources/read", 2): None,
        ("resources/read", 3): None,
    }
    assert not any("gen_ai.operation.name" in each for each in spans.values())


async def test_several_workers_give_one_count_and_spans_and_json_logs(own_gateway, upstream, tmp_path):
    upstream.on("/v1/traces", lambda _: web.Response(content_type="application/x-protobuf"))
    upstream.on("/look", answer({}, 503), {"secret": "in-result"})
    upstream.on("/broken", answer({}, 500))
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": upstream.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    gateway = own_gateway("--workers", "2", env=env)
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("look", "GET"), action("save"), action("broken"))
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
        await shop.invoke("look", headers=headers)
        await shop.invoke("save", headers=headers)
        await shop.invoke("save", {"n": 2}, mode="async", headers=headers)
        broken = await shop.invoke("broken")
        await asyncio.gather(*[shop.invoke(name) for n in range(20) for name in ("look", f"stray{n}")])

        async def counted():
            _, text = await scrape(shop, gateway.admin_token)
            counts = (("look", "success", 21), ("save", "success", 2), ("", "rejected", 20))
            line = 'agent_reach_calls_total{{action="{}",status="{}",tenant="{tenant}"}} {}.0\n'
            return all(line.format(*each, tenant=shop.name) in text for each in counts) and text

        text = await eventually(counted)
        assert "stray" not in text
        promtool("check", "metrics", text=text)
        await eventually(lambda: len(spans_at(upstream)) >= 8)
        await check_the_spans_of_mcp(shop, upstream, tmp_path)
        await check_the_spans_of_prompts_and_resources(shop, upstream)
    await asyncio.to_thread(gateway.stop)

    spans = {span.span_id.hex(): span for span in spans_at(upstream)}
    children = sorted(span.name for span in spans.values() if span.parent_span_id.hex() == CALLER)
    assert children == ["execute_tool look", *["execute_tool save"] * 3]
    assert {attributes_of(each).get("gen_ai.tool.name") for each in spans.values()} == {"look", "save", None}
    sent = [each.headers["traceparent"].split("-")[2] for each in upstream.at("/look")[:2]]
    assert [spans[spans[each].parent_span_id.hex()].name for each in sent] == ["execute_tool look"] * 2
    assert [spans[each].status.code for each in sent] == [2, 0]
    assert not any(b"in-result" in each.body or b"stray" in each.body for each in upstream.at("/v1/traces"))
    lines = [json.loads(line) for line in gateway.log.splitlines()]
    assert broken.trace_id in [line.get("trace_id") for line in lines]


async def test_a_viewer_sees_only_the_figures_of_their_tenants(shop):
    async with new_tenant(shop.gateway, shop.upstream) as other:
        await other.invoke("anything")
        await other.admin("GET", "stats/overview")
    viewer = await shop.admin(
        "POST", "operators", {"name": shop.name, "role": "viewer", "tenants": [shop.name]}
    )
    status, text = await scrape(shop, viewer["token"])
    assert (status, shop.name in text, other.name in text) == (200, True, False)
    assert (await scrape(shop, shop.app["api_key"]))[0] == 401
    for report in ("overview", "connectors", "usage"):
        url = f"{shop.gateway.admin_url}/admin/v1/stats/{report}"
        async with shop.http.get(url, headers={"Authorization": f"Bearer {viewer['token']}"}) as response:
            assert (response.status, other.name in await response.text()) == (200, False)


def test_promtool_accepts_the_rules_and_the_queries_of_the_dashboard(tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [
        each["expr"].replace("$__rate_interval", "5m") for panel in panels for each in panel["targets"]
    ]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "queries.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", MONITORING / "rules.yaml", tmp_path / "queries.yaml")
    promtool("check", "config", "--syntax-only", MONITORING / "prometheus.yaml")


def test_the_rules_alert_on_many_failures_and_not_on_a_few_that_two_nodes_report(tmp_path):
    def series(tenant, node, good, bad):
        own = f'tenant="{tenant}",instance="{node}"'
        yield {"series": f"agent_reach_success_target_ratio{{{own}}}", "values": "0.995x30"}
        for status, step in (("success", good), ("system_error", bad)):
            name = f'agent_reach_calls_total{{{own},action="look",status="{status}"}}'
            yield {"series": name, "values": f"0+{step}x30"}

    given = [
        each
        for node in "ab"
        for own in (("many", 9, 1), ("few", 9, 0.2))
        for each in series(own[0], node, *own[1:])
    ]
    firing = {"labels": '{tenant="many"}', "value": 1}
    query = {"expr": 'count by (tenant) (ALERTS{alertstate="firing"})', "eval_time": "25m"}
    test = {"interval": "1m", "input_series": given, "promql_expr_test": [query | {"exp_samples": [firing]}]}
    suite = {"rule_files": [str(MONITORING / "rules.yaml")], "tests": [test]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(suite))
    promtool("test", "rules", tmp_path / "test.yaml")
