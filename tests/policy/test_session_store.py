"""Whatever a session loses makes more rules match."""

from dataclasses import replace

from sqlalchemy import select, update

from agent_reach.identity.restoring import sign_everybody_out
from agent_reach.identity.users import user_of
from agent_reach.policy import sessions
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.sessions import SessionStore
from agent_reach.protocol.requests import Caller
from agent_reach.store.tables import agent_session, session_fact

RULE = {"name": "r", "actions": ["*"], "after": ["inbox.*"], "then": "deny"}
POLICY = PolicyDocument.model_validate({"rules": [RULE]})
APP, ANN = Caller("shop", "app", "app"), "ann@example.com"
FRESH, LOST = (set(), {ANN}), ({"inbox.*"}, set())


async def test_sessions_are_apart_bounded_and_lost_safely(database, monkeypatch):
    store = SessionStore(database, "salt")

    async def started(caller=APP):
        caller = replace(caller, session_id=await store.start(caller, POLICY))
        assert await store.learn(caller, [ANN])
        assert await facts(caller) == FRESH
        return caller

    def facts(caller):
        return store.facts(caller, ["inbox.*"], [ANN, "ann@example.co"])

    ann, bob = (user_of("shop", "app", name) for name in ("ann", "bob"))
    hers = await started(replace(APP, user=ann))
    for change in ({"user": bob}, {"user": None}, {"app_id": "other"}, {"session_id": None}):
        assert await facts(replace(hers, **change)) == LOST
    assert (await store.facts(hers, ["inbox.*", "web.*"], [])).called == {"web.*"}
    stored = str([await database.rows(select(table)) for table in (agent_session, session_fact)])
    assert ANN not in stored
    assert hers.session_id not in stored

    await database.transact(lambda tx: tx.change(update(agent_session).values(expires_at=tx.now)))
    assert await facts(hers) == LOST
    await store.learn(hers, ["new"])
    assert await facts(hers) == LOST

    monkeypatch.setattr(sessions, "MAX_VALUES", 2)
    full = await started()
    assert not await store.learn(full, ["first", "second"])
    assert (await store.facts(full, [], ["first", "second"])).known == {"first"}
    await store.record(full, ["inbox.*"])
    assert await facts(full) == ({"inbox.*"}, {ANN})

    monkeypatch.setattr(sessions, "MAX_SESSIONS", 1)
    newest, others = await started(), await started(replace(APP, app_id="other"))
    await store.prune()
    assert [await facts(each) for each in (full, newest, others)] == [LOST, FRESH, FRESH]

    await database.transact(lambda tx: sign_everybody_out(tx, 0))
    assert await facts(newest) == LOST
    assert await database.rows(select(session_fact)) == []

    await started()
    await database.transact(lambda tx: tx.change(update(agent_session).values(expires_at=tx.now)))
    await store.prune()
    assert await database.rows(select(session_fact)) == []
