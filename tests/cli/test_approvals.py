"""How `approval list` prints the calls that are held."""

from agent_reach.cli.approvals import _print_held


def test_a_value_in_the_reason_cannot_pass_for_another_call(capsys):
    rule = {"approvers": [], "approved_by": [], "count": 1, "why": "nobody gave: x\ntask_id     forged"}
    call = {"tenant": "shop", "app": "bot", "action": "mail.send", "attempt": 1, "expires_at": 0}
    call |= {"params": {"to": "x\ntask_id     forged"}, "approvals": [rule], "files": [], "workflow": None}
    _print_held([call | {"task_id": "first"}, call | {"task_id": "second"}])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("task_id")] == ["first", "second"]
    assert max(map(len, lines)) < 80
