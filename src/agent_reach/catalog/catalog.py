"""The actions that are being served, in memory, and the one check of who may use them."""

import asyncio
import difflib

from sqlalchemy import RowMapping, select

from agent_reach.access.apps import App
from agent_reach.catalog.versions import Action, Defaults, Version
from agent_reach.observe.logs import log
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tables
from agent_reach.store.database import Database
from agent_reach.store.revision import Revision

# Beyond this many actions, looking for a near miss would make a typo expensive.
_MAX_SUGGESTED_FROM = 300
_MAX_RETIRED = 64


class UnknownAction(Refusal):
    pass


class Catalog:
    def __init__(self, database: Database, revision: Revision, defaults: Defaults) -> None:
        self._database = database
        self._defaults = defaults
        self.served: dict[str, Version] = {}
        self._retired: dict[str, Version] = {}
        self._actions: dict[str, list[Action]] = {}
        self._by_name: dict[tuple[str, str], Action] = {}
        # Tenants and version ids. `Health` keeps it.
        self.unhealthy: set[tuple[str, str]] = set()
        revision.follow(self._reload)

    def permitted(self, app: App) -> list[Action]:
        """All that the app may call now, less what is known to be down, in a stable order."""
        down = {version_id for tenant, version_id in self.unhealthy if tenant == app.tenant}
        return [
            action
            for action in self._actions.get(app.tenant, ())
            if _obstacle(app, action) is None and action.version.id not in down
        ]

    def in_use(self) -> list[tuple[str, Version]]:
        """Each version that is being served, with each tenant that can get it."""
        return [(version.tenant, version) for version in self.served.values()]

    def action_for(self, app: App, name: str) -> Action:
        """The action of this name or tool name. Raises `Refusal` unless the app may call it."""
        action = self._by_name.get((app.tenant, name))
        if action is None:
            raise UnknownAction("unknown_action", f"There is no action {name}. {self._suggestion(app, name)}")
        require_permission(app, action)
        return action

    def companion(self, of: Action, name: str) -> Action | None:
        """The action that `of` names to reconcile or undo it: in its own version, or else as now served."""
        return of.version.actions.get(name) or self._by_name.get((of.version.tenant, name))

    async def version(self, version_id: str) -> Version:
        """Any version that was ever registered, for a task that began on it."""
        version = self.served.get(version_id) or self._retired.get(version_id)
        if version is None:
            [row] = await self._rows([version_id])
            version = await asyncio.to_thread(Version.of, row, self._defaults)
            if len(self._retired) >= _MAX_RETIRED:
                del self._retired[next(iter(self._retired))]
            self._retired[version_id] = version
        return version

    def _suggestion(self, app: App, name: str) -> str:
        if len(self._actions.get(app.tenant, ())) <= _MAX_SUGGESTED_FROM:
            for near in difflib.get_close_matches(
                name, [action.name for action in self.permitted(app)], 1, 0.75
            ):
                return f"Did you mean {near}?"
        return "Use a name from the tool list."

    async def _rows(self, ids: list[str]) -> list[RowMapping]:
        return await self._database.rows(
            select(tables.connector_version).where(tables.connector_version.c.id.in_(ids))
        )

    def _loadable(self, rows: list[RowMapping]) -> list[Version]:
        """One that this process cannot load, say for want of an extra, must not stop the others."""
        versions = []
        for row in rows:
            try:
                versions.append(Version.of(row, self._defaults))
            except Exception as error:  # noqa: BLE001 - it harms only itself
                names = {"tenant": row["tenant"], "connector": row["name"], "version": row["version"]}
                log.error("a connector cannot be loaded, and is not served", **names, cause=str(error))
        return versions

    async def _reload(self) -> None:
        rows = await self._database.rows(select(tables.connector))
        ids = {row["version_id"] for row in rows}
        if ids == self.served.keys():
            return
        versions = [self.served[known] for known in ids & self.served.keys()]
        versions += await asyncio.to_thread(self._loadable, await self._rows(list(ids - self.served.keys())))
        self.served = {version.id: version for version in sorted(versions, key=lambda v: (v.tenant, v.name))}
        self._actions, self._by_name = {}, {}
        for version in self.served.values():
            for action in version.offered:
                self._actions.setdefault(version.tenant, []).append(action)
                self._by_name[version.tenant, action.name] = action
                self._by_name[version.tenant, action.tool_name] = action


def require_permission(app: App, action: Action) -> None:
    if obstacle := _obstacle(app, action):
        raise Refusal("forbidden", f"{obstacle} Do not try again; an operator has to grant it.")


def _obstacle(app: App, action: Action) -> str | None:
    if app.disabled:
        return "This app is disabled."
    if missing := app.lacks(action.scopes):
        return f"This app may not call {action.name}: it lacks the scope {', '.join(missing)}."
    return None
