"""Short runs of the upgrade from 0.1.0, and proof that they can fail. `make upgrade` is the long one."""

import pytest

from tests.upgrade.clients import old_clients
from tests.upgrade.harness import BREAKAGES, upgrade_test

pytestmark = pytest.mark.timeout(420)


@pytest.mark.parametrize("nodes", [1, 3], ids=["sqlite", "postgres"])
def test_busy_nodes_are_upgraded_with_no_write_doubled_lost_or_misreported(tmp_path, nodes):
    result = upgrade_test(tmp_path, calls=40, seed=1, nodes=nodes)

    assert result.harm + result.unfinished == [], "\n".join(result.timelines(broken_only=True))
    for state in ("SUCCEEDED", "PENDING", "AWAITING_APPROVAL", "WAITING", "UNKNOWN"):
        assert result.figures[f"tasks at the upgrade: {state}"]


def test_a_faulty_migration_is_caught(tmp_path):
    result = upgrade_test(tmp_path, calls=0, seed=1, nodes=1, breakages=BREAKAGES, patience=2)

    assert set(BREAKAGES.values()) <= set(result.harm)


def test_the_commands_and_sdks_of_the_release_still_work(tmp_path):
    code, output = old_clients(
        tmp_path,
        "tests/test_docs.py::test_the_quickstart_and_the_examples_of_calling",
        "tests/node/test_docs.py::test_the_examples_run",
    )

    assert code == 0, output
