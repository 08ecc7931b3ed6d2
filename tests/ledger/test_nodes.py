"""Proving a node dead: by its lock, and by an admin's word."""

import json
import subprocess
import sys

import pytest

from agent_reach.ledger.node_locks import NodeLocks
from tests.support.gateway import AdminRefused
from tests.support.tasks import silent_node


def test_a_lock_is_free_only_once_the_node_and_its_children_are_gone(tmp_path):
    node, prover = NodeLocks(tmp_path), NodeLocks(tmp_path)
    identity = node.hold("n")
    assert not prover.is_free("n", identity)
    holding = (
        "import fcntl, sys; f = open(sys.argv[1]); fcntl.flock(f, fcntl.LOCK_SH); print(flush=True); input()"
    )
    command = [sys.executable, "-uc", holding, node.path("n")]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        node.close()
        assert not prover.is_free("n", identity)
        child.communicate(b"\n")

    assert prover.is_free("n", identity)
    prover.close()


def test_a_copy_of_a_lock_file_proves_nothing(tmp_path):
    node, elsewhere = NodeLocks(tmp_path / "home"), NodeLocks(tmp_path / "copy")
    identity = node.hold("n")
    subprocess.run(["cp", "-p", node.path("n"), elsewhere.path("n")], check=True)

    assert (elsewhere.is_here("n", identity), elsewhere.is_free("n", identity)) == (False, False)
    node.close()
    elsewhere.close()


def test_nor_does_one_that_is_put_in_its_place_and_given_its_freed_inode(tmp_path):
    node = NodeLocks(tmp_path / "home")
    identity = node.hold("n")
    node.let_go()
    subprocess.run(["cp", "-p", node.path("n"), tmp_path / "kept"], check=True)
    node.path("n").unlink()
    subprocess.run(["cp", "-p", tmp_path / "kept", node.path("n")], check=True)

    assert (node.is_here("n", identity), node.is_free("n", identity)) == (False, False)
    node.close()


async def test_an_admin_retires_a_silent_node_and_no_running_one(shop):
    silent = await silent_node(shop)
    listed = json.loads(shop.gateway.cli("node", "list", "--json").stdout)
    states = {each["id"]: each["state"] for each in listed}
    [running] = [node for node, state in states.items() if state == "running"]
    assert states[silent] == "silent"

    with pytest.raises(AdminRefused, match="Stop it first"):
        await shop.admin("POST", f"nodes/{running}/retire")
    assert json.loads(shop.gateway.cli("node", "retire", silent, "--json").stdout)["state"] == "retired"

    [entry] = await shop.admin("GET", "audit", subject=silent)
    assert entry["change"] == "node.retire"
