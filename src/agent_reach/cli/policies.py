"""`policy`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import run
from agent_reach.cli.files import policy_in
from agent_reach.cli.options import Tenant, group
from agent_reach.cli.output import AsJson, CommandError, emit, table, warn

_OUTCOMES = ("allow", "approve", "deny", "undecided")
_LACKS = {
    "lookup": "needs a lookup",
    "session": "depends on the session",
    "params": "params are masked, cut or erased",
    "user": "the user is not stored",
}

policy = group("policy", "What a tenant's agents may do without a person, and what they are never shown.")


@policy.command("set")
def set_policy(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON file.")],
    tenant: Tenant,
    as_json: AsJson = False,
) -> None:
    """Check a YAML or JSON file, and make it the tenant's policy. An empty file removes the policy."""
    with _read(file) as body:
        emit(run("policy.set", tenant=tenant, body=body), as_json, _print_set)


@policy.command()
def show(tenant: Tenant, as_json: AsJson = False) -> None:
    """Print the tenant's policy, as a file that `policy set` takes."""
    emit(run("policy.show", tenant=tenant), as_json, _print_policy)


@policy.command("test")
def rehearse(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON file.")],
    tenant: Tenant,
    days: Annotated[float, typer.Option(help="How far back to look.")] = 7,
    as_json: AsJson = False,
) -> None:
    """Say what a file would have changed for the stored calls. Nothing is set, and no system is asked."""
    with _read(file) as body:
        emit(run("policy.test", tenant=tenant, body=body, days=days), as_json, _print_test)


@contextmanager
def _read(file: Path) -> Iterator[dict[str, Any]]:
    """The gateway's refusal of it gains the file's lines."""
    from agent_reach.policy.files import with_lines

    document, text = policy_in(file)
    try:
        yield document.as_json(exclude_defaults=True)
    except CommandError as error:
        located = with_lines(error.document["error"].get("details"), text, str(file))
        raise CommandError(located or str(error), error.document) from None


def _print_set(view: dict[str, Any]) -> None:
    counts = ", ".join(f"{key} {len(each)}" for key, each in view["policy"].items() if key != "locked")
    print(
        f"The policy of {view['tenant']} is set: {counts}." if counts else f"{view['tenant']} has no rules."
    )
    _print_warnings(view)


def _print_policy(view: dict[str, Any]) -> None:
    from agent_reach.importers.writing import yaml_text

    print(yaml_text(view["policy"] or {"rules": []}), end="")
    _print_warnings(view)


def _print_test(report: dict[str, Any]) -> None:
    since = f"{datetime.fromtimestamp(report['since']):%Y-%m-%d %H:%M}"
    print(f"Calls that would have changed: {report['changed']} of {report['calls']}, since {since}.\n")
    sides = ("before", "after")
    outcomes = [{"outcome": key} | {side: report[side].get(key, 0) for side in sides} for key in _OUTCOMES]
    table("outcome", *sides, empty="")(outcomes)
    print()
    rules = [
        each
        | {
            "rule": each["name"],
            "undecided": [f"{n} ({_LACKS[key]})" for key, n in each["undecided"].items()],
        }
        for each in report["rules"]
    ]
    table("rule", *sides, "undecided", empty="Neither policy has a rule.")(rules)
    if report["examples"]:
        print()
        table("action", *sides, "rules", "params", "trace_id", empty="")(report["examples"])
    print("\nTotals start at zero at that time. Redaction is not tested.")
    _print_warnings(report)


def _print_warnings(view: dict[str, Any]) -> None:
    for warning in view["warnings"]:
        warn(f"Warning: {warning}")
