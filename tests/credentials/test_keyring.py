"""Each keyring stands for one process. They share a database."""

import asyncio
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from agent_reach.credentials import keyring
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.master_keys import MasterKeyError, master_key
from agent_reach.protocol.replies import Refusal
from agent_reach.server.workers import Slot
from agent_reach.store.database import Database, StoreUnavailable
from agent_reach.store.migrations import migrate
from agent_reach.store.revision import Revision
from agent_reach.store.tables import data_key
from tests.support.aws import aws_server
from tests.support.vault import vault_server

FIRST, SECOND = "1" * 32, "2" * 32


@pytest.fixture
async def start(tmp_path, monkeypatch):
    monkeypatch.setattr(keyring, "SPREAD", 0)
    database = Database(tmp_path / "gateway.db")
    await database.transact(migrate)

    async def start_one(*keys, env=None):
        revision = Revision(database, Slot([0], 0))
        ring = keyring.Keyring(database, revision, lambda _: [master_key(key, env or {}) for key in keys])
        await ring.open()
        return SimpleNamespace(ring=ring, cipher=ring.cipher, refresh=revision.refresh, database=database)

    yield start_one
    await database.close()


async def test_the_master_key_moves_through_every_provider_and_back(start):
    with vault_server() as vault, aws_server() as aws:
        vault.mount("transit", "team/transit")
        vault.call("POST", "team/transit/keys/reach")
        vault.policy("both", {f"team/transit/{verb}/reach": ["update"] for verb in ("encrypt", "decrypt")})
        vault.policy("half", {"team/transit/encrypt/reach": ["update"]})

        def login(policy):
            role = vault.approle(policy, [policy])
            return {"VAULT_ADDR": vault.url} | {f"VAULT_{name.upper()}": role[name] for name in role}

        env, transit = login("both"), "vault://team/transit/reach"
        made = aws.call("kms", "create_key")["KeyMetadata"]
        kms = f"aws-kms://{made['Arn']}"
        bystander = await start(FIRST)

        with pytest.raises(MasterKeyError, match=r"403 for team/transit/decrypt"):
            await (await start(transit, FIRST, env=login("half"))).ring.rotate_master_key()

        sealed = [bystander.cipher.seal(0, "here")]
        for old, new in ((FIRST, transit), (transit, kms), (kms, SECOND)):
            await (await start(new, old, env=env)).ring.rotate_master_key()
            with pytest.raises(MasterKeyError, match="another master key"):
                await start(old, env=env)
            node = await start(new, env=env)
            await node.ring.rotate_data_key()
            sealed.append(node.cipher.seal(len(sealed), "here"))
            await bystander.refresh()
            for each in (node, bystander):
                assert [each.cipher.unseal(value, "here") for value in sealed] == list(range(len(sealed)))

            if new == transit:
                with pytest.raises(MasterKeyError, match="could not be used") as refused:
                    await start(new, env={"VAULT_ADDR": vault.url, "VAULT_TOKEN": "wrong-token"})
                assert "wrong-token" not in str(refused.value)
                vault.call("POST", "team/transit/keys/reach/rotate")
                await node.ring.rotate_master_key()
                vault.call("POST", "team/transit/keys/reach/config", {"min_decryption_version": 2})
            if new == kms:
                await start(f"aws-kms://{made['KeyId']}")
                with pytest.raises(MasterKeyError, match="could not be used"):
                    await start("aws-kms://alias/absent")
            if new != SECOND:
                row = (await node.database.rows(select(data_key)))[0]
                with pytest.raises(CredentialError):
                    await master_key(new, env).unwrap(row["wrapped"], "another id")
        assert len({value.partition(":")[0] for value in sealed}) == 4


async def test_processes_that_start_together_share_one_key(start):
    one, other = await asyncio.gather(start(FIRST), start(FIRST))
    assert other.cipher.unseal(one.cipher.seal("x", "here"), "here") == "x"
    assert len(await one.database.rows(select(data_key))) == 1


async def test_a_key_seals_nothing_until_others_have_had_time_to_load_it(start, monkeypatch):
    one, other = await start(FIRST), await start(FIRST)

    async def meanwhile(_seconds):
        assert other.cipher.unseal(one.cipher.seal("early", "here"), "here") == "early"
        await other.refresh()

    monkeypatch.setattr(keyring, "asyncio", SimpleNamespace(sleep=meanwhile))
    added = (await one.ring.rotate_data_key())["data_keys"][1]["id"]
    sealed = one.cipher.seal("late", "here")
    assert (sealed.partition(":")[0], other.cipher.unseal(sealed, "here")) == (f"${added}", "late")


async def test_a_process_that_missed_the_handover_catches_up_with_the_master_key(start, monkeypatch):
    monkeypatch.setattr(keyring, "HANDOVER", -1)
    one, late = await start(FIRST), await start(FIRST)
    await one.ring.rotate_data_key()
    await one.ring.end_handovers()
    assert [row["handover"] for row in await one.database.rows(select(data_key))] == [None, None]
    sealed = one.cipher.seal("x", "here")
    with pytest.raises(StoreUnavailable):
        late.cipher.unseal(sealed, "here")
    await late.refresh()
    assert late.cipher.unseal(sealed, "here") == "x"


async def test_an_outdated_process_cannot_undo_or_split_a_rotation(start):
    outdated = await start(FIRST)
    node = await start(SECOND, FIRST)
    await node.ring.rotate_data_key()
    await (await start(FIRST)).ring.rotate_data_key()  # Half way, the old key alone is still enough.
    with pytest.raises(Refusal, match="Another rotation"):
        await node.ring.rotate_master_key()
    await node.refresh()
    await node.ring.rotate_master_key()
    with pytest.raises(Refusal, match="Another rotation"):
        await outdated.ring.rotate_data_key()
    await outdated.refresh()
    for rotate in (outdated.ring.rotate_master_key, outdated.ring.rotate_data_key):
        with pytest.raises(MasterKeyError, match="another master key"):
            await rotate()
    assert len((await start(SECOND)).ring.describe()["data_keys"]) == 3


@pytest.mark.parametrize(
    ("text", "env", "said"),
    [
        ("short", {}, "at least 32"),
        ("valut://transit/a-name-that-is-long-enough", {}, "a reference must be"),
        ("arn:aws:kms:eu-west-1:123456789012:key/1234", {}, "a reference must be"),
        ("vault://transit/../sys", {}, "a reference must be"),
        ("vault://transit/reach", {}, "VAULT_ADDR"),
        ("vault://transit/reach", {"VAULT_ADDR": "http://127.0.0.1:1"}, "VAULT_TOKEN"),
        ("vault://transit/reach", {"VAULT_CACERT": "/absent"}, "VAULT_CACERT"),
    ],
)
def test_a_mistaken_master_key_is_explained(text, env, said):
    with pytest.raises(MasterKeyError, match=said):
        master_key(text, env)
