"""Registering connectors. A version, once registered, never changes."""

import asyncio
from typing import Any

from sqlalchemy import ColumnElement, Table, delete, insert, select

from agent_reach.access.warrants import Warrant
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.discovery import discovered
from agent_reach.catalog.versions import Version
from agent_reach.connectors import sandbox
from agent_reach.connectors.base import InvalidConnector
from agent_reach.connectors.loading import load_manifest
from agent_reach.connectors.manifest import Manifest
from agent_reach.credentials.keeper import Keeper
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.tables import connector, connector_version


class Registry:
    def __init__(self, database: Database, revision: Revision, catalog: Catalog, keeper: Keeper) -> None:
        self._database = database
        self._revision = revision
        self._catalog = catalog
        self._keeper = keeper

    async def register(self, warrant: Warrant, tenant: str, filename: str, text: str) -> dict[str, Any]:
        """Serve every connector in the file, or none of them."""
        warnings: list[str] = []
        try:
            if filename.lower().endswith(".py"):
                warrant.require_admin("A Python connector is code that runs on the gateway's machine")
                manifests = await sandbox.describe_file(text, filename)
            else:
                written = await asyncio.to_thread(load_manifest, text, filename)
                if written.touches_host:
                    warrant.require_admin(
                        f"{filename} runs a program or opens a file on the gateway's machine"
                    )
                manifest, warnings = await discovered(self._keeper, tenant, written, filename)
                manifests = [manifest]
        except InvalidConnector as error:
            raise Refusal("invalid_request", str(error), details={"problems": error.problems}) from None

        self._require_companions(tenant, filename, manifests)

        def store(tx: Transaction) -> list[str]:
            ids = [_serve(tx, tenant, manifest, warrant.operator.name) for manifest in manifests]
            self._require_distinct_actions(tx, tenant, dict(zip(ids, manifests, strict=True)))
            return ids

        versions = [
            await self._catalog.version(version_id) for version_id in await self._revision.change(store)
        ]
        obstacles = (
            self._keeper.obstacle(tenant, manifest.name, name)
            for manifest in manifests
            for name in manifest.credential_names()
        )
        return {
            "connectors": [version.describe() for version in versions],
            "warnings": [*warnings, *filter(None, obstacles)],
        }

    def served(self, tenants: list[str] | None) -> list[Version]:
        return [each for each in self._catalog.served.values() if tenants is None or each.tenant in tenants]

    def named(self, name: str, tenants: list[str] | None) -> Version:
        found = [version for version in self.served(tenants) if version.name == name]
        if not found:
            raise Refusal("not_found", f"There is no connector {name}. See `connector list`.")
        if len(found) > 1:
            raise Refusal("invalid_request", f"Several tenants have a connector {name}. Add --tenant.")
        return found[0]

    async def show(self, version: Version) -> dict[str, Any]:
        history = await self._database.rows(
            select(connector_version.c.version, connector_version.c.created_at)
            .where(_named(connector_version, version.tenant, version.name))
            .order_by(connector_version.c.id)
        )
        return version.describe() | {
            "versions": list(map(dict, history)),
            "manifest": _document(version.manifest),
        }

    def _require_companions(self, tenant: str, filename: str, manifests: list[Manifest]) -> None:
        replaced = {manifest.name for manifest in manifests}
        others = [version.manifest for version in self.served([tenant]) if version.name not in replaced]
        specs = {spec.name: spec for manifest in (*others, *manifests) for spec in manifest.actions}
        for spec in (spec for manifest in manifests for spec in manifest.actions):
            for key, rule in (("reconcile", spec.reconcile), ("compensate", spec.compensate)):
                if rule is None:
                    continue
                named = specs.get(rule.action)
                if named is None:
                    problem = "no such action is in this file or this tenant; correct the name"
                elif ((named.effect or named.implied_effect()) == "read") != (key == "reconcile"):
                    problem = f"it must be {'a read' if key == 'reconcile' else 'a write'}; check its effect"
                else:
                    continue
                raise Refusal(
                    "invalid_request", f"{filename}: {spec.name}: {key} names {rule.action}, but {problem}"
                )

    def _require_distinct_actions(self, tx: Transaction, tenant: str, new: dict[str, Manifest]) -> None:
        owners = {action.name: manifest.name for manifest in new.values() for action in manifest.actions}
        for row in tx.rows(select(connector).where(connector.c.tenant == tenant)):
            if row["version_id"] in new:
                continue
            if known := self._catalog.served.get(row["version_id"]):
                names = set(known.actions)
            else:
                [stored] = tx.rows(
                    select(connector_version).where(connector_version.c.id == row["version_id"])
                )
                names = {action["name"] for action in stored["manifest"]["actions"]}
            if taken := names.intersection(owners):
                raise Refusal(
                    "conflict",
                    f"Connector {row['name']} already has an action {min(taken)}. Rename this one.",
                )


def _serve(tx: Transaction, tenant: str, manifest: Manifest, author: str) -> str:
    document = _document(manifest)
    same_number = _named(connector_version, tenant, manifest.name) & (
        connector_version.c.version == manifest.version
    )
    earlier = next(iter(tx.rows(select(connector_version).where(same_number))), None)
    # A file that was only renamed is the same connector.
    if earlier and earlier["manifest"] | {"filename": None} != document | {"filename": None}:
        raise Refusal(
            "conflict",
            f"{manifest.name} {manifest.version} is already registered, and differs from this file. "
            "A version never changes: give the file a new version.",
        )
    version_id: str = earlier["id"] if earlier else new_id()
    names = {"tenant": tenant, "name": manifest.name}
    if not earlier:
        row = {"id": version_id, "version": manifest.version, "manifest": document, "created_at": tx.now}
        tx.change(insert(connector_version), names | row)
    served = (
        select(connector_version.c.version).join(connector).where(_named(connector, tenant, manifest.name))
    )
    before = next(map(dict, tx.rows(served)), None)
    Audit("connector.register", tenant, manifest.name, author).keep(tx, before, {"version": manifest.version})
    tx.change(delete(connector).where(_named(connector, tenant, manifest.name)))
    tx.change(insert(connector).values(**names, version_id=version_id))
    return version_id


def _named(table: Table, tenant: str, name: str) -> ColumnElement[bool]:
    return (table.c.tenant == tenant) & (table.c.name == name)


def _document(manifest: Manifest) -> dict[str, Any]:
    return manifest.model_dump(mode="json", by_alias=True, exclude_unset=True)
