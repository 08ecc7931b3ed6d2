"""Which app holds the scopes for which action, and what else a tick would open or close."""

from collections import defaultdict
from dataclasses import dataclass

from agent_reach.api.admin.operations import apps as operations
from agent_reach.api.admin.operations.apps import Grants, Permission, Revocation, list_apps, list_permissions
from agent_reach.api.admin.paging import page_of_list
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest
from agent_reach.identity.apps import AppView
from agent_reach.protocol import globs

_COLUMNS = 8
# Of the actions that one confirmation or notice names. It also gives their number.
_NAMED = 30


@dataclass(frozen=True, slots=True)
class Cell:
    held: bool
    # What a tick grants or revokes. With none, it could change nothing.
    scopes: list[str]
    others: str
    count: int


class Column:
    """One app's cells."""

    def __init__(self, app: AppView, permissions: list[Permission]) -> None:
        self.app = app
        self.by_action = {each["name"]: each for each in permissions}
        self._patterns = globs.any_of(scope for scope in app["scopes"] if "*" in scope)
        self._needing = defaultdict[str, list[Permission]](list)
        for each in permissions:
            for scope in each["needs"]:
                self._needing[scope].append(each)

    def cell(self, action: str) -> Cell | None:
        """None where the app is served a version without that action."""
        if (permission := self.by_action.get(action)) is None:
            return None
        held = not permission["lacks"]
        revocable = [scope for scope in permission["required_scopes"] if not self._patterns.match(scope)]
        scopes = revocable if held else permission["lacks"]
        others = {
            other["name"]
            for scope in scopes
            for other in self._needing[scope]
            if (not other["lacks"] if held else set(other["lacks"]) <= set(scopes))
        } - {action}
        return Cell(held, scopes, _listed(others), len(others))


@page(
    "/permissions", "permissions.html", Link("Permissions", "configure", 110, "M4 4h16v16H4zM4 10h16M10 4v16")
)
async def permissions(request: PageRequest) -> Context:
    if (tenant := request.one_tenant) is None:
        return {}
    apps = await list_apps(request.actor, tenant, request.paging("apps_", _COLUMNS))
    columns = [
        Column(app, (await list_permissions(request.actor, app["app_id"])).items) for app in apps.items
    ]
    every = {name: each for column in columns for name, each in column.by_action.items()}
    actions = page_of_list(
        every.values(), request.paging(rows=100), lambda each: (each["name"],), view=Permission
    )
    return {"tenant": tenant, "apps": apps, "columns": columns, "actions": actions}


@permissions.does("grant", runs=operations.grant)
async def grant(request: PageRequest) -> Done:
    app_id, scopes = _asked(request)
    before = await _held(request, app_id)
    app = await operations.grant(request.actor, app_id, Grants(scopes=scopes), request.one_tenant)
    opened = await _held(request, app_id) - before
    return Done(
        "{app} now holds {scopes}. Actions opened ({count}): {actions}",
        app=app["name"],
        scopes=" ".join(scopes),
        count=len(opened),
        actions=_listed(opened),
    )


@permissions.does("revoke", runs=operations.revoke)
async def revoke(request: PageRequest) -> Done:
    app_id, scopes = _asked(request)
    before = await _held(request, app_id)
    app = await operations.revoke(request.actor, app_id, Revocation(scopes=scopes), request.one_tenant)
    closed = before - await _held(request, app_id)
    return Done(
        "{scopes} is revoked from {app}. Actions closed ({count}): {actions}",
        tone="good" if closed else "warn",
        app=app["name"],
        scopes=" ".join(scopes),
        count=len(closed),
        actions=_listed(closed),
    )


def _asked(request: PageRequest) -> tuple[str, list[str]]:
    """A cell's id is its app's and its action's. Its scopes are those that the page has for it now."""
    form = request.form
    if (shown := request.offered.get((form["do"], form["id"]))) is None:
        raise InputError("The form could not be read. Reload the page, and send it again.")
    return form["id"].partition(" ")[0], shown["scopes"].split()


async def _held(request: PageRequest, app_id: str) -> set[str]:
    return {
        each["name"] for each in (await list_permissions(request.actor, app_id)).items if not each["lacks"]
    }


def _listed(actions: set[str]) -> str:
    return ", ".join(sorted(actions)[:_NAMED]) + (", …" if len(actions) > _NAMED else "") or "–"
