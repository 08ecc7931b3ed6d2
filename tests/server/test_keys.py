import asyncio
import itertools

import pytest

from tests.support.gateway import AdminRefused, new_tenant


async def test_both_keys_rotate_while_two_gateways_serve(own_gateway, postgres, upstream):
    env = {"AGENT_REACH_DATABASE_URL": postgres.new_database()}
    one = own_gateway(env=env)
    file = one.home / "master.key"
    # It is never told of the second master key.
    shared = {"AGENT_REACH_MASTER_KEY": file.read_text(), "AGENT_REACH_ADMIN_TOKEN": one.admin_token}
    other = own_gateway(env=env | shared)

    async with new_tenant(one, upstream) as shop, new_tenant(other, upstream) as far:

        async def rotate():
            file.rename(one.home / "master.key.old")
            file.write_text("too short to be a key")
            with pytest.raises(AdminRefused, match=r"409: Nothing was rotated: .*master\.key: a local key"):
                await shop.admin("POST", "keys/rotate-master")
            file.write_text("n" * 40)
            moved = await shop.admin("POST", "keys/rotate-master")
            (one.home / "master.key.old").unlink()
            return moved, await shop.admin("POST", "keys/rotate-data")

        rotation = asyncio.create_task(rotate())
        # Each gateway must open what the other has just sealed, or it could not authenticate the app.
        for turn in itertools.count():
            last = rotation.done()
            for maker, user in ((shop, far), (far, shop)):
                app = await maker.new_app("*")
                await user.admin("GET", "keys")
                assert (await user.request("GET", "/v1/tools", app))[0] == 200
            if last:
                break
            assert turn < 1000
            await asyncio.sleep(0.1)

        moved, keys = await rotation
        assert [key["seals"] for key in keys["data_keys"]] == [False, True]
        assert (await far.admin("GET", "keys"))["data_keys"] == keys["data_keys"]
        [entry] = await far.admin("GET", "audit", change="key.rotate-master")
        assert entry["before"]["master_key"] == moved["previous_master_key"] != keys["master_key"]
        [entry] = await far.admin("GET", "audit", change="key.rotate-data")
        assert entry["after"] == {"data_key": keys["data_keys"][1]["id"]}

        one.stop()
        one.start()
        for each in (shop.app, app):
            assert (await shop.request("GET", "/v1/tools", each))[0] == 200
    assert '"error"' not in one.log + other.log
