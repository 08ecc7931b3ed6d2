"""Runs every kind's failure table. A kind has `ROWS` in `KIND.py`, and the table in its page of the docs."""

import importlib
import re
from contextlib import AsyncExitStack, ExitStack
from functools import cache
from pathlib import Path
from typing import get_args

import pytest

from agent_reach.connectors.kinds import kind_named
from tests.connectors.failures.rows import STATUS, Scene
from tests.support.docs import ROOT

MODULES = {
    path.stem: importlib.import_module(f"tests.connectors.failures.{path.stem}")
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if not path.stem.startswith(("test_", "conftest"))
}
TABLES = {kind: module.ROWS for kind, module in MODULES.items() if hasattr(module, "ROWS")}
CASES = [
    pytest.param(kind, row, id=f"{kind}-{number}-{re.sub(r'[^A-Za-z0-9]+', '_', row.way)[:40]}")
    for kind, rows in TABLES.items()
    for number, row in enumerate(rows)
]


@pytest.fixture(scope="session")
def shared():
    with ExitStack() as stack:
        yield cache(lambda start: stack.enter_context(start()))


@pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")
@pytest.mark.parametrize(("kind", "row"), CASES)
async def test_a_write_is_reported_as_its_table_says(kind, row, shop, request, shared):
    async with AsyncExitStack() as stack:
        reply, effects = await row.provoke(Scene(shop, request, stack, shared))
    assert (reply.status, reply.error and reply.error.code) == (STATUS[row.counts_as], row.code), reply
    assert effects == (int(not row.changes_nothing) if row.effects is None else row.effects)
    assert effects <= (0 if row.changes_nothing else 1)
    if reply.status == "business_error" and kind != "python":
        # Registering refuses a probe that reads any other key.
        [spec] = get_args(kind_named(kind).manifest.model_fields["actions"].annotation)
        assert set(reply.error.details or ()) <= set(spec.refusal_details)


@pytest.mark.parametrize("kind", TABLES)
def test_nothing_was_changed_has_a_proof(kind):
    assert [row.way for row in TABLES[kind] if row.changes_nothing and not row.proof] == []


@pytest.mark.parametrize("kind", TABLES)
def test_the_docs_have_the_same_table(kind):
    """The first table under `## Failures`. Its first three columns: the way, a write's status, the code."""
    section = (
        (ROOT / "docs/reference" / getattr(MODULES[kind], "PAGE", f"kinds/{kind}.md"))
        .read_text()
        .partition("\n## Failures\n")[2]
    )
    lines = re.search(r"(?:^\|.*\n)+", section, re.M)[0].splitlines()[2:]
    documented = [tuple(cell.strip() for cell in line.split("|")[1:4]) for line in lines]
    rows = [
        (row.way, f"`{STATUS[row.counts_as]}`", f"`{row.code}`" if row.code else "") for row in TABLES[kind]
    ]
    assert documented == list(dict.fromkeys(rows))
