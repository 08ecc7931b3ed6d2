"""The actions that are being served, in memory, and the one check of who may use them."""

import asyncio
import bisect
import difflib
from collections.abc import Collection
from contextlib import suppress

import msgspec
from cachetools import LRUCache
from sqlalchemy import RowMapping, select

from agent_reach.catalog.lending import Lent
from agent_reach.catalog.releases.draft import Draft, DraftedOffers
from agent_reach.catalog.releases.offer import Offer, numbers_in
from agent_reach.catalog.releases.release import Release
from agent_reach.catalog.versions import DRAFT, Action, Defaults, Version
from agent_reach.identity.apps import App
from agent_reach.observe.logs import log
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tables, tombstones
from agent_reach.store.database import Database, matching
from agent_reach.store.mirror import SLICE, Key
from agent_reach.store.revision import Revision

# Beyond this many actions, looking for a near miss would make a typo expensive.
_MAX_SUGGESTED_FROM = 300
_MAX_RETIRED = 64
_VERSIONS = tables.connector_version


class UnknownAction(Refusal):
    pass


class UnknownVersion(LookupError):
    """It was deleted or pruned, which no task's is."""


class Catalog:
    """A `session` is the caller's session id, or else its user's."""

    def __init__(self, database: Database, revision: Revision, defaults: Defaults) -> None:
        self._database = database
        self.defaults = defaults
        # By owner and name.
        self.owned: dict[tuple[str, str], Offer] = {}
        self._disabled: set[tuple[str, str]] = set()
        self.with_canary: set[tuple[str, str]] = set()
        # As `tenant/connector`: those with an action that has `cache_ttl`.
        self.cached_lanes: set[str] = set()
        self.serial = 0
        # The ids of deleted versions, and the serial of the last delete.
        self._deleted: set[str] = set()
        self.deleted_at = 0
        self.served: dict[str, Version] = {}
        self._retired = LRUCache[str, Version](_MAX_RETIRED)
        self._offers: dict[str, list[Offer]] = {}
        self._by_action: dict[tuple[str, str], Offer] = {}
        # By owner and name.
        self.drafts: dict[tuple[str, str], Draft] = {}
        # By app id, for the few apps that get a draft.
        self._drafted: dict[str, DraftedOffers] = {}
        # Tenants and version ids. `Health` keeps it.
        self.unhealthy: set[tuple[str, str]] = set()
        revision.watch("connector", self._load)

    def offers(self, tenant: str) -> list[Offer]:
        """The tenant's own connectors and those shared with it, by name."""
        return self._offers.get(tenant, [])

    def offers_to(self, app: App) -> list[Offer]:
        """Its tenant's, with the drafts that it gets in the place of their releases."""
        return drafted.offers if (drafted := self._drafted.get(app.id)) else self.offers(app.tenant)

    def named(self, name: str, tenants: list[str] | None) -> tuple[str, Offer]:
        """The connector, and the tenant in which the operator sees it: its owner, if that is among them."""
        found = [
            (tenant, offer)
            for tenant in (self._offers if tenants is None else tenants)
            for offer in self.offers(tenant)
            if offer.name == name and (tenant == offer.owner or (tenants and offer.owner not in tenants))
        ]
        if not found:
            raise Refusal("not_found", f"There is no connector {name}. See `connector list`.")
        if len(found) > 1:
            raise Refusal("invalid_request", f"Several tenants have a connector {name}. Add --tenant.")
        return found[0]

    def owned_offer(self, owner: str, name: str) -> Offer:
        if (offer := self.owned.get((owner, name))) is None:
            raise Refusal("not_found", f"There is no connector {name}. See `connector list`.")
        return offer

    def permitted(self, app: App, session: str | None = None) -> list[Action]:
        """All that the app may call now, less what is known to be down, in a stable order."""
        return [
            action
            for offer in self.offers_to(app)
            if not offer.release.disabled
            and (version := offer.version_for(app, session))
            and (app.tenant, version.id) not in self.unhealthy
            for action in version.offered
            if _obstacle(app, action) is None and (not action.calls or self._can_finish(app, action, session))
        ]

    def features(self, app: App, session: str | None) -> list[Action]:
        """The reads that are not tools, in the versions that the app gets, whether or not it may use them."""
        versions = (offer.version_for(app, session) for offer in self.offers_to(app))
        return [action for version in versions if version for action in version.features.values()]

    def permitted_features(self, app: App, session: str | None = None) -> list[Action]:
        """As `permitted`."""
        return [
            action
            for action in self.features(app, session)
            if not self.is_disabled(action.version)
            and (app.tenant, action.version.id) not in self.unhealthy
            and _obstacle(app, action) is None
        ]

    def needs(self, app: App) -> list[tuple[Action, tuple[str, ...]]]:
        """Each action that it could be granted, serving or not, with the scopes for it and its sure steps."""
        found = []
        for offer in self.offers_to(app):
            version = offer.version_for(app, None) or offer.main
            for action in (*version.offered, *version.features.values()):
                steps = (self.companion(app, action, name) for name, always in action.calls.items() if always)
                lent = lent_to_steps(action, None)
                scopes = (scope for each in (action, *steps) if each for scope in scopes_for(each, lent))
                found.append((action, tuple(dict.fromkeys(scopes))))
        return found

    def in_use(self) -> list[tuple[str, Version]]:
        """Each version that is being served, with each tenant that can get it."""
        enabled = (offer for offer in self.owned.values() if not offer.release.disabled)
        return [(tenant, version) for offer in enabled for tenant in offer.tenants for version in offer.live]

    def is_disabled(self, version: Version) -> bool:
        return (version.tenant, version.name) in self._disabled or version.id in self._deleted

    def is_stopped(self, version: Version) -> bool:
        """Disabled or rolled back."""
        offer = self.owned.get((version.tenant, version.name))
        return offer is not None and (offer.release.disabled or offer.release.withdrawn == version.number)

    def action_for(self, app: App, name: str, session: str | None = None, lent: Lent | None = None) -> Action:
        """The action of this name or tool name. Raises `Refusal` unless the app may call it."""
        if (action := self.served_to(app, name, session)) is None:
            suggestion = self._suggestion(app, name, session)
            raise UnknownAction("unknown_action", f"There is no action {name}. {suggestion}")
        self.require_callable(app, action, session, lent)
        return action

    def on_trial(self, app: App, name: str, session: str | None) -> tuple[Version, Version] | None:
        """The stable version and the canary, if a call of this name goes to the canary."""
        drafted = self._drafted.get(app.id)
        offer = drafted.by_action.get(name) if drafted else self._by_action.get((app.tenant, name))
        if offer is None or offer.stable is None or offer.canary is None or offer.release.disabled:
            return None
        return (offer.stable, offer.canary) if offer.version_for(app, session) is offer.canary else None

    def require_callable(
        self, app: App, action: Action, session: str | None, lent: Lent | None = None
    ) -> None:
        require_permission(app, action, lent)
        if action.calls and (obstacle := self._in_steps(app, action, session, lent)):
            raise _forbidden(obstacle)

    def companion(self, app: App, of: Action, name: str, session: str | None = None) -> Action | None:
        """An action that `of` names, say to undo it: in its own version, or else as now served."""
        found = of.version.actions.get(name) or self.served_to(app, name, session)
        # Or whoever shares a connector could reach the actions of the tenants that use it.
        return found if found and of.version.tenant in (app.tenant, found.version.tenant) else None

    def missing_step(self, app: App, workflow: Action, session: str | None) -> str | None:
        """An action that every run needs, and that is disabled or not served."""
        for name in (name for name, always in workflow.calls.items() if always):
            step = self.companion(app, workflow, name, session)
            if step is None or self.is_disabled(step.version):
                return name
        return None

    async def version(self, version_id: str) -> Version:
        """Any version that was ever registered, for a task that began on it."""
        version = self.served.get(version_id) or self._retired.get(version_id)
        if version is None:
            if not (rows := await self._database.rows(select(_VERSIONS).where(_VERSIONS.c.id == version_id))):
                raise UnknownVersion(version_id)
            [row] = rows
            try:
                version = await asyncio.to_thread(Version.of, row, self.defaults)
            except Exception as error:  # noqa: BLE001 - such as a plug-in that was removed
                version = Version.without_kind(row, self.defaults, str(error))
            await self._find_first(version)
            self._retired[version_id] = version
        return version

    async def action_of(self, version_id: str, name: str) -> Action:
        return (await self.version(version_id)).actions[name]

    async def numbered(self, owner: str, name: str, numbers: Collection[str]) -> dict[str, Version]:
        """Those of a connector's versions that exist, by number."""
        held = offer.versions if (offer := self.owned.get((owner, name))) else {}
        found = {n: held[n] for n in numbers if n in held and held[n].id not in self._deleted}
        if missing := set(numbers).difference(found):
            wanted = matching(_VERSIONS, tenant=owner, name=name, version=list(missing))
            rows = await self._database.rows(select(_VERSIONS).where(*wanted))
            loaded = await asyncio.to_thread(self._loadable, rows)
            for version in loaded.values():
                await self._find_first(version)
            found |= loaded
        return found

    async def _find_first(self, version: Version) -> None:
        if version.manifest.keeps_data and version.number != DRAFT:
            its = select(_VERSIONS.c.id).filter_by(tenant=version.tenant, name=version.name)
            first = (
                its.where(~_VERSIONS.c.version.startswith(DRAFT)).order_by(_VERSIONS.c.created_at).limit(1)
            )
            version.first_id = next((row["id"] for row in await self._database.rows(first)), version.id)

    async def offer_of(self, owner: str, name: str, release: Release) -> Offer:
        return Offer.of(owner, name, release, await self.numbered(owner, name, numbers_in(release)))

    def served_to(self, app: App, name: str, session: str | None, *, drafts: bool = True) -> Action | None:
        if self._drafted and drafts and (drafted := self._drafted.get(app.id)):
            offer = drafted.by_action.get(name)
        else:
            offer = self._by_action.get((app.tenant, name))
        version = offer and offer.version_for(app, session)
        return version.by_any_name.get(name) if version else None

    def _can_finish(self, app: App, workflow: Action, session: str | None) -> bool:
        return not (self._in_steps(app, workflow, session) or self.missing_step(app, workflow, session))

    def _in_steps(
        self, app: App, workflow: Action, session: str | None, lent: Lent | None = None
    ) -> str | None:
        """What would stop every run half way. Each step is checked again as it starts."""
        steps = (
            self.companion(app, workflow, name, session) for name, always in workflow.calls.items() if always
        )
        lent = lent_to_steps(workflow, lent)
        return next(filter(None, (_obstacle(app, step, lent) for step in steps if step)), None)

    def _suggestion(self, app: App, name: str, session: str | None) -> str:
        if sum(len(offer.main.offered) for offer in self.offers(app.tenant)) <= _MAX_SUGGESTED_FROM:
            names = [action.name for action in self.permitted(app, session)]
            for near in difflib.get_close_matches(name, names, 1, 0.75):
                return f"Did you mean {near}?"
        return "Use a name from the tool list."

    def _loadable(self, rows: list[RowMapping]) -> dict[str, Version]:
        """One that this process cannot load, say for want of an extra, must not stop the others."""
        versions = {}
        for row in rows:
            try:
                versions[row["version"]] = Version.of(row, self.defaults)
            except Exception as error:  # noqa: BLE001 - it harms only itself
                names = {"tenant": row["tenant"], "connector": row["name"], "version": row["version"]}
                log.error("a connector cannot be loaded, and is not served", **names, cause=str(error))
        return versions

    async def _load(self, keys: Collection[Key] | None) -> None:
        """By serial and not by key, since a release is decided on the whole catalog as of one serial."""
        database, connector, tombstone = self._database, tables.connector, tables.tombstone
        since = 0 if keys is None else self.serial
        rows = await database.rows(select(connector).where(connector.c.serial > since))
        # A delete leaves no row to be found by its serial, so all are read.
        deleted_at = self.deleted_at
        while deleted_at != (latest := await database.read(tombstones.catalog_serial)):
            keys, since, deleted_at = None, 0, latest
            rows = await database.rows(select(connector))
            buried = await database.rows(select(tombstone.c.id).filter_by(kind="version"))
            self._deleted = {row["id"] for row in buried}
        changed: dict[tuple[str, str], Offer | None] = dict.fromkeys(self.owned if keys is None else ())
        for count, row in enumerate(rows, 1):
            key, release = (row["tenant"], row["name"]), msgspec.convert(row["release"], Release)
            changed[key] = await self.offer_of(*key, release)
            if not count % SLICE:
                await asyncio.sleep(0)
        drafts = await self._stored_drafts()
        # In one step, as an action may have moved from one connector to another.
        changed = {key: offer for key, offer in changed.items() if offer != self.owned.get(key)}
        for key in changed.keys() & self.owned.keys():
            self._remove(self.owned[key])
        for offer in filter(None, changed.values()):
            self._add(offer)
        self.serial, self.deleted_at = max(since, deleted_at, *(row["serial"] for row in rows)), deleted_at
        if drafts or self.drafts:
            self._serve_drafts(drafts)

    async def _stored_drafts(self) -> list[Draft]:
        drafts = []
        for row in await self._database.rows(select(tables.connector_draft)):
            # Its tenant or its connector may have been deleted.
            with suppress(UnknownVersion):
                version = await self.version(row["version_id"])
                drafts.append(Draft(row["id"], version, tuple(row["app_ids"]), row["started_at"]))
        return drafts

    def _serve_drafts(self, drafts: list[Draft]) -> None:
        for version in (each.version for each in self.drafts.values()):
            self.served.pop(version.id, None)
            # A new list tells those who keep something for each of its actions to let go.
            self._offers[version.tenant] = self.offers(version.tenant).copy()
        self.drafts = {(each.version.tenant, each.version.name): each for each in drafts}
        by_app: dict[tuple[str, str], list[Draft]] = {}
        for (tenant, name), draft in self.drafts.items():
            self.served[draft.version.id] = draft.version
            if any(action.spec.cache_ttl for action in draft.version.actions.values()):
                self.cached_lanes.add(f"{tenant}/{name}")
            for app_id in draft.app_ids:
                by_app.setdefault((tenant, app_id), []).append(draft)
        self._drafted = {
            app_id: DraftedOffers.of(self.offers(tenant), own) for (tenant, app_id), own in by_app.items()
        }

    def _remove(self, offer: Offer) -> None:
        key = offer.owner, offer.name
        del self.owned[key]
        self._disabled.discard(key)
        self.with_canary.discard(key)
        for version in offer.live:
            self.served.pop(version.id, None)
        for tenant in offer.tenants:
            self.cached_lanes.discard(f"{tenant}/{offer.name}")
            self._offers[tenant] = [each for each in self.offers(tenant) if each is not offer]
            for name in (name for version in offer.live for name in version.by_any_name):
                if self._by_action.get((tenant, name)) is offer:
                    del self._by_action[tenant, name]

    def _add(self, offer: Offer) -> None:
        key = offer.owner, offer.name
        self.owned[key] = offer
        if offer.release.disabled:
            self._disabled.add(key)
        if offer.canary:
            self.with_canary.add(key)
        self.served |= {version.id: version for version in offer.live}
        if any(action.spec.cache_ttl for version in offer.live for action in version.actions.values()):
            self.cached_lanes.update(f"{tenant}/{offer.name}" for tenant in offer.tenants)
        for tenant in offer.tenants if offer.versions else ():
            # A new list, as a request may be half way through the old one.
            offers = self._offers[tenant] = self.offers(tenant).copy()
            bisect.insort(offers, offer, key=lambda each: each.name)
            self._by_action |= {(tenant, name): offer for each in offer.live for name in each.by_any_name}


def scopes_for(action: Action, lent: Lent | None) -> tuple[str, ...]:
    """Those that the app itself must hold."""
    return lent.needs if lent and lent.covers(action.name, action.scopes) else action.scopes


def lent_to_steps(workflow: Action, lent: Lent | None, *, is_undo: bool = False) -> Lent | None:
    """`lent` is what the workflow's own call was lent."""
    if (scopes := workflow.spec.lent_scopes) is None:
        return lent
    return Lent(() if is_undo else scopes_for(workflow, lent), scopes)


def require_permission(app: App, action: Action, lent: Lent | None = None) -> None:
    if obstacle := _obstacle(app, action, lent):
        raise _forbidden(obstacle)


def _forbidden(obstacle: str) -> Refusal:
    return Refusal("forbidden", f"{obstacle} Do not try again; an operator has to grant it.")


def _obstacle(app: App, action: Action, lent: Lent | None = None) -> str | None:
    if app.disabled:
        return "This app is disabled."
    if app.expired:
        return "This app has expired."
    if missing := app.lacks(scopes_for(action, lent) if lent else action.scopes):
        if lent and not lent.covers(action.name, action.scopes):
            return (
                f"{action.name} needs the scope {', '.join(missing)}, which the workflow does not lend "
                "until it has a new version."
            )
        return f"This app may not call {action.name}: it lacks the scope {', '.join(missing)}."
    return None
