"""A nonce works once, for as long as its signature does."""

from contextlib import closing

import pytest

from agent_reach.identity.nonces import SLOTS, Nonces
from agent_reach.protocol.replies import Refusal


def test_a_nonce_is_remembered_through_its_last_second_by_all_who_share_the_file(tmp_path):
    with closing(Nonces(tmp_path / "nonces")) as one, closing(Nonces(tmp_path / "nonces")) as other:
        assert one.use("secret", "n", expires=400, now=100)
        assert not other.use("secret", "n", expires=400, now=400)
        assert other.use("another app's secret", "n", expires=400, now=100)
        assert one.use("secret", "n", expires=800, now=401)


def test_a_full_table_refuses_new_nonces_and_forgets_none(tmp_path):
    with closing(Nonces(tmp_path / "nonces", buckets=1)) as nonces:
        assert all(nonces.use("secret", str(n), expires=400, now=100) for n in range(SLOTS))

        with pytest.raises(Refusal) as refused:
            nonces.use("secret", "one more", expires=400, now=100)

        assert refused.value.reply.error.code == "unavailable"
        assert not any(nonces.use("secret", str(n), expires=400, now=100) for n in range(SLOTS))
        assert nonces.use("secret", "one more", expires=800, now=401)
