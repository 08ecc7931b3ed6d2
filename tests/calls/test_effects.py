"""An action's effect decides what is retried, and what a failure is called."""

import time

import pytest

from tests.support.gateway import action
from tests.support.services import free_port
from tests.support.upstream import answer, hang_up, silence

EFFECTS = ["read", "idempotent", "write"]


@pytest.mark.parametrize(
    "step", [hang_up, silence, answer({}, 500), answer({}, 408)], ids=["reset", "silence", "500", "408"]
)
@pytest.mark.parametrize(
    ("effect", "status", "retryable", "sent"),
    [("read", "system_error", True, 2), ("idempotent", "unknown", True, 2), ("write", "unknown", False, 1)],
)
async def test_a_failure_that_proves_nothing(shop, upstream, step, effect, status, retryable, sent):
    await shop.register(action("act", effect=effect, attempt_timeout=0.3 if step is silence else 10))
    upstream.on("/act", step)

    reply = await shop.invoke("act")

    assert (reply.status, reply.error.retryable, len(upstream.received)) == (status, retryable, sent)


@pytest.mark.parametrize(
    ("effect", "status"), [("read", 503), ("idempotent", 503), ("write", 429), ("write", 507)]
)
async def test_a_safe_retry_hides_a_passing_failure(shop, upstream, effect, status):
    await shop.register(action("act", effect=effect, no_effect=[507]))
    upstream.on("/act", answer({}, status), {"n": 1})

    reply = await shop.invoke("act")

    assert (reply.status, reply.data, len(upstream.received)) == ("success", {"n": 1}, 2)


@pytest.mark.parametrize(
    ("code", "status", "sent"),
    [
        (400, "business_error", 1),
        (404, "business_error", 1),
        (401, "system_error", 1),
        (403, "system_error", 1),
        (429, "system_error", 2),
        (507, "system_error", 2),
    ],
)
async def test_a_status_that_proves_that_nothing_happened(shop, upstream, code, status, sent):
    await shop.register(
        *[action(effect, effect=effect, no_effect=[507]) for effect in EFFECTS], breaker=False
    )

    for effect in EFFECTS:
        upstream.on(f"/{effect}", answer({"message": "不行"}, code))
        reply = await shop.invoke(effect)

        assert (reply.status, len(upstream.at(f"/{effect}"))) == (status, sent)
        assert "不行" in reply.error.message


async def test_a_write_with_no_connection_is_retried_and_is_not_unknown(shop):
    await shop.register(action("pay"), base_url=f"http://127.0.0.1:{free_port()}")

    reply = await shop.invoke("pay")
    [call] = await shop.trace(reply.trace_id)

    assert (reply.status, reply.error.code, reply.error.retryable) == (
        "system_error",
        "upstream_unreachable",
        True,
    )
    assert [attempt["outcome"] for attempt in call["attempts"]] == ["not_done", "not_done"]


async def test_a_write_answered_with_a_redirect_is_unknown_and_is_not_followed(shop, upstream):
    await shop.register(action("pay"))
    upstream.on("/pay", answer({}, 307, {"Location": "/elsewhere"}))

    assert ((await shop.invoke("pay")).status, len(upstream.received)) == ("unknown", 1)


async def test_a_401_gets_one_new_token_and_no_more(shop, upstream):
    provider = {"token_url": f"{upstream.url}/token", "client_id": "shop", "client_secret": "client-secret"}
    await shop.credential("crm", {"type": "oauth2_client_credentials", **provider})
    await shop.register(action("pay", retry={"max": 3}), auth={"type": "bearer", "credential": "crm"})
    upstream.on("/token", *[{"access_token": f"token-{n}", "expires_in": 3600} for n in range(3)])
    upstream.on("/pay", answer({}, 401))

    reply = await shop.invoke("pay")

    assert (reply.status, reply.error.retryable) == ("system_error", False)
    assert [each.headers["Authorization"] for each in upstream.at("/pay")] == [
        "Bearer token-0",
        "Bearer token-1",
    ]


async def test_only_get_and_head_are_reads_unless_declared(shop):
    methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]

    registered = await shop.register(
        *[action(method, method) for method in methods], action("keyed", idempotency_header="Request-Id")
    )

    effects = [each["effect"] for each in registered["connectors"][0]["actions"]]
    assert effects == ["read"] * 2 + ["write"] * 4 + ["idempotent"]


@pytest.mark.parametrize("method", ["PUT", "DELETE", "GET"])
async def test_no_library_resends_a_write_on_a_reused_connection(shop, upstream, method):
    await shop.register(action("pay", method, effect="write"))
    upstream.on("/pay", {"id": "P-1"}, hang_up)
    await shop.invoke("pay", {"n": 1})

    assert ((await shop.invoke("pay", {"n": 2})).status, len(upstream.received)) == ("unknown", 2)


async def test_every_attempt_sends_the_tasks_id_in_the_idempotency_header(shop, upstream):
    await shop.register(action("pay", idempotency_header="Request-Id"))
    upstream.on("/pay", hang_up, {"id": "P-1"})

    reply = await shop.invoke("pay")

    assert reply.ok
    assert [each.headers["Request-Id"] for each in upstream.received] == [reply.task_id] * 2


async def test_an_action_overrides_its_connectors_retries(shop, upstream):
    await shop.register(action("many", "GET"), action("none", "GET", retry={"max": 0}), retry={"max": 2})

    for name, sent in [("many", 3), ("none", 1)]:
        upstream.on(f"/{name}", answer({}, 503))
        await shop.invoke(name)

        assert len(upstream.at(f"/{name}")) == sent


async def test_a_retry_waits_for_retry_after(shop, upstream):
    await shop.register(action("pay"))
    times = []

    def noting(step):
        return lambda received: times.append(time.monotonic()) or step(received)

    upstream.on("/pay", noting(answer({}, 429, {"Retry-After": "1"})), noting(answer({})))

    assert (await shop.invoke("pay")).ok
    assert times[1] - times[0] >= 0.99


async def test_a_retry_after_beyond_the_deadline_is_passed_on(shop, upstream):
    await shop.register(action("pay"))
    upstream.on("/pay", answer({}, 429, {"Retry-After": "600"}))

    reply = await shop.invoke("pay")

    assert (reply.status, reply.error.retry_after, len(upstream.received)) == ("system_error", 600, 1)


@pytest.mark.parametrize(("own", "asked"), [(0.5, 3600), (3600, 0.5)])
@pytest.mark.parametrize(("effect", "status"), [("read", "system_error"), ("write", "unknown")])
async def test_the_shorter_timeout_bounds_all_attempts(shop, upstream, own, asked, effect, status):
    await shop.register(action("act", effect=effect, timeout=own, retry={"max": 10}))
    upstream.on("/act", silence)

    reply = await shop.invoke("act", timeout=asked)

    assert (reply.status, reply.error.code) == (status, "timeout")
    assert len(upstream.received) <= 2


async def test_a_read_leaves_time_for_its_retry(shop, upstream):
    await shop.register(action("find", "GET", timeout=1.8))
    upstream.on("/find", silence, {"n": 1})

    assert (await shop.invoke("find")).data == {"n": 1}


async def test_a_write_whose_time_ran_out_before_it_left_is_not_unknown(shop, upstream):
    await shop.register(action("pay"))

    reply = await shop.invoke("pay", timeout=1e-6)

    assert (reply.status, reply.error.code, upstream.received) == ("system_error", "timeout", [])
    assert (await shop.task(reply.task_id))["state"] == "TIMEOUT"
