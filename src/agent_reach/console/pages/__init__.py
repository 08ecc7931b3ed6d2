"""Every page, in the order in which addresses are matched."""

from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Page, page
from agent_reach.console.pages import (
    apps,
    calling,
    connectors,
    credentials,
    limits,
    nodes,
    overview,
    people,
    registering,
    schedules,
    tasks,
    traces,
)
from agent_reach.console.request import PageRequest


@page("/{missing:path}", "error.html")
async def _missing(_: PageRequest) -> Context:
    raise InputError("The console has no page at this address.", status=404)


PAGES: tuple[Page, ...] = (
    *(overview.overview, overview.usage, traces.traces, traces.trace, traces.session),
    *(tasks.approvals, tasks.tasks, tasks.task, tasks.callbacks, tasks.alerts),
    *(schedules.schedules, schedules.schedule),
    *(connectors.connectors, connectors.connector, connectors.diff, calling.call, registering.register),
    *(apps.apps, apps.app, apps.permissions, credentials.credentials, limits.limits),
    *(people.tenants, people.operators, nodes.nodes, people.audit),
    _missing,
)
