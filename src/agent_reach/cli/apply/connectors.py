"""The difference in connectors: their versions, canaries and sharing."""

from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.apply.folder import CanaryEntry, Folder, ListedConnector, Source
from agent_reach.cli.apply.plan import ApplyPlan, Note, PlannedChange
from agent_reach.cli.apply.state import GatewayState
from agent_reach.cli.output import CommandError

if TYPE_CHECKING:
    from agent_reach.api.admin.operations.connectors import ConnectorInFull


class ConnectorPlanner:
    def __init__(
        self,
        plan: ApplyPlan,
        state: GatewayState,
        folder: Folder,
        new_origin: bool,
        unsandboxed: bool,
    ) -> None:
        self._plan = plan
        self._state = state
        self._folder = folder
        self._consent = {"allow_new_origin": new_origin}
        self._allowances = self._consent | {"allow_unsandboxed": unsandboxed}
        # Files that will not be served when the plan is done: held, or in review.
        self.unserved: set[Source] = set()

    def run(self) -> None:
        listings = self._folder.listings
        for listing in in_order(listings, self._state, self._plan.problems):
            try:
                self._listing(listing)
            except CommandError as error:
                self._plan.problems.append(f"{listing.tenant}: connector {listing.names[0]}: {error}")
        listed = {(listing.tenant, name) for listing in listings for name in listing.names}
        for (tenant, name), row in self._state.connectors.items():
            if row["owner"] == tenant and (tenant, name) not in listed:
                self._plan.unlisted(tenant, "connector", name)

    def _listing(self, listing: ListedConnector) -> None:
        first, *canary = listing.sources
        rows = self._rows(listing)
        for name, row in rows.items():
            for receiver in sorted(set(row["shared_with"]).difference(listing.shared_with)):
                self._unshare(listing.tenant, name, receiver)
            self._note_the_rest(listing, row)

        # A connector must exist to be shared, and be shared for another tenant to get its canary.
        registered = False
        if first.canary is None:
            registered = self._release(listing, first, None)
        elif len(rows) == len(listing.names):
            canary = [first]
        else:
            own = first.canary.model_copy(update={"tenants": self._sharing_now(listing, first.canary)})
            registered = self._release(listing, first, own)
            canary = [first] if registered and own != first.canary else []
        for name in listing.names if registered else rows:
            for receiver in listing.shared_with:
                if name not in rows or receiver not in rows[name]["shared_with"]:
                    self._require_sharable(listing, receiver)
                    self._share(listing.tenant, name, receiver)
        for source in canary:
            # A new stable version ends the canary, which must then be registered again.
            self._release(listing, source, source.canary, anyway=registered)

    def _release(
        self, listing: ListedConnector, source: Source, canary: CanaryEntry | None, *, anyway: bool = False
    ) -> bool:
        """Whether the file is to be registered."""
        about = listing.tenant, "connector", ", ".join(listing.names)
        versions = ", ".join(dict.fromkeys(each.version for each in source.manifests))
        if reason := why_held(self._state, listing, source) or self._why_waiting(listing, source, versions):
            self.unserved.add(source)
            self._plan.held.append(Note(*about, reason))
            return False

        body = source.upload | self._allowances | _options(canary)
        changes, stages = self._try(listing, source, canary)
        reviewed = self._is_reviewed(listing, source, stages)
        if reviewed:
            self.unserved.add(source)
        if changes or anyway or ("review" in stages and not reviewed):
            detail = f"serve {versions}{_audience(canary)}{', once it is approved' if reviewed else ''}"
            new = tuple(name for name in listing.names if name not in self._rows(listing))
            self._plan.changes.append(
                PlannedChange(*about, detail, AdminRequest("connector.register", body=body), new)
            )
            return True
        if reviewed:
            self._plan.held.append(Note(*about, f"{versions} awaits `connector approve`."))
        return False

    def _try(
        self, listing: ListedConnector, source: Source, canary: CanaryEntry | None
    ) -> tuple[bool, set[str]]:
        """Whether registering changes anything, and the stages it gives, if the gateway can tell yet."""
        known = canary and canary.model_copy(
            update={"apps": self._apps_now(listing, canary), "tenants": self._sharing_now(listing, canary)}
        )
        if listing.tenant not in self._state.tenants:
            return True, set()
        try:
            body = source.upload | self._allowances | _options(known) | {"dry_run": True}
            answer = run("connector.register", body=body)
        except CommandError as error:
            to_come = source.references.difference(self._state.served(listing.tenant))
            if error.document["error"]["code"] == "invalid_request" and any(
                f"names {action}," in str(error) for action in to_come
            ):
                return True, set()
            raise
        self._plan.warnings += answer["warnings"]
        return bool(answer["would_change"]) or known != canary, {
            each["stage"] for each in answer["connectors"]
        }

    def _why_waiting(self, listing: ListedConnector, source: Source, versions: str) -> str | None:
        stable = listing.sources[0]
        if source is not stable and stable in self.unserved and not why_held(self._state, listing, stable):
            # There is one place in review, and the two would take it from each other.
            return f"{versions} waits until {stable.path.name} is served. Apply again then."
        for action in sorted(source.references.difference(self._state.served(listing.tenant))):
            found = providers(action, listing, self._folder.listings)
            files = [
                each for one in found for each in one.sources if action in each.actions or not each.actions
            ]
            if files and self.unserved.issuperset(files):
                return f"{versions} waits until {action} is served. Apply again then."
        return None

    def _is_reviewed(self, listing: ListedConnector, source: Source, stages: set[str]) -> bool:
        """Whether it will be in review, under the rules as they are to be."""
        rows = self._rows(listing)
        shared = {tenant for row in rows.values() for tenant in row["shared_with"]}
        tenants = [listing.tenant, *shared.intersection(listing.shared_with)]
        # The rule of a tenant where the caller has no role shows only in the gateway's answer.
        if not self._state.tenants.keys() >= set(tenants[1:]) and "review" in stages:
            return True
        if not any(map(self._reviews, tenants)):
            return False
        if stages and any(map(self._state.reviews, tenants)):
            return "review" in stages
        return not all(
            each.name in rows and any(each.version == old["version"] for old in rows[each.name]["versions"])
            for each in source.manifests
        )

    def _reviews(self, tenant: str) -> int:
        wanted = self._folder.tenants.get(tenant)
        if wanted and "reviews" in wanted.model_fields_set:
            return wanted.reviews
        return self._state.reviews(tenant)

    def _rows(self, listing: ListedConnector) -> "dict[str, ConnectorInFull]":
        rows = (self._state.connectors.get((listing.tenant, name)) for name in listing.names)
        return {row["name"]: row for row in rows if row and row["owner"] == listing.tenant}

    def _sharing_now(self, listing: ListedConnector, canary: CanaryEntry) -> list[str]:
        shared = {tenant for row in self._rows(listing).values() for tenant in row["shared_with"]}
        return [each for each in canary.tenants if each == listing.tenant or each in shared]

    def _apps_now(self, listing: ListedConnector, canary: CanaryEntry) -> list[str]:
        """The canary's apps, less those that the plan makes."""
        made = {
            name
            for tenant, wanted in self._folder.tenants.items()
            for name in wanted.section("apps")
            if tenant in listing.tenants
            and not {(tenant, name), (listing.tenant, name)} & self._state.apps.keys()
        }
        existing = {each for row in self._state.apps.values() for each in (row["name"], row["app_id"])}
        if unknown := set(canary.apps) - made - existing:
            raise CommandError(f"Its canary goes to {min(unknown)}, which is no app. List it under `apps`.")
        return [name for name in canary.apps if name not in made]

    def _require_sharable(self, listing: ListedConnector, receiver: str) -> None:
        state = self._state
        if not state.maintains(receiver):
            raise CommandError(f"Sharing it takes a maintainer of {receiver} too. Ask one, or an admin.")
        if receiver not in state.tenants and receiver not in self._folder.tenants:
            raise CommandError(f"There is no tenant {receiver} to share it with. Add {receiver}/tenant.yaml.")
        on_host = any(each.touches_host for source in listing.sources for each in source.manifests)
        if not state.is_admin and (on_host or self._reviews(receiver)):
            raise CommandError(f"Only an admin may share it with {receiver}. Ask one.")

    def _share(self, owner: str, name: str, receiver: str) -> None:
        body = {"tenant": receiver} | self._consent
        request = AdminRequest("connector.share", name=name, tenant=owner, body=body)
        self._plan.changes.append(PlannedChange(owner, "connector", name, f"share with {receiver}", request))

    def _unshare(self, owner: str, name: str, receiver: str) -> None:
        request = AdminRequest("connector.unshare", name=name, tenant=owner, body={"tenant": receiver})
        self._plan.changes.append(
            PlannedChange(owner, "connector", name, f"unshare with {receiver}", request)
        )

    def _note_the_rest(self, listing: ListedConnector, row: "ConnectorInFull") -> None:
        about = listing.tenant, "connector", row["name"]
        listed = {
            each.version
            for source in listing.sources
            for each in source.manifests
            if each.name == row["name"]
        }
        # Any other version that the folder lists can take these places.
        for stage, there in (("canary", row["canary"]), ("review", row["review"])):
            if there and listed == {row["stable"]}:
                self._plan.left.append(Note(*about, f"has {there['version']} in {stage}"))
        if row["state"] == "disabled":
            self._plan.left.append(Note(*about, "is disabled"))


def _options(canary: CanaryEntry | None) -> dict[str, Any]:
    if canary is None:
        return {}
    return {
        "canary_percent": canary.percent or 0,
        "canary_apps": canary.apps,
        "canary_tenants": canary.tenants,
    }


def _audience(canary: CanaryEntry | None) -> str:
    if canary is None:
        return ""
    share = [f"{canary.percent:g}% of sessions"] if canary.percent else []
    named = [*(f"app {each}" for each in canary.apps), *(f"tenant {each}" for each in canary.tenants)]
    return f" as a canary to {', '.join([*share, *named]) or 'nobody yet'}"


def providers(action: str, user: ListedConnector, listings: list[ListedConnector]) -> list[ListedConnector]:
    """Those that list the action, or else those that take their actions from their system."""
    others = [each for each in listings if each is not user and user.tenant in each.tenants]
    return [each for each in others if action in each.actions] or [
        each for each in others if not each.actions
    ]


def in_order(
    listings: list[ListedConnector], state: GatewayState, problems: list[str]
) -> list[ListedConnector]:
    """An order of registering in which every action exists before it is named."""
    needs: dict[ListedConnector, list[ListedConnector]] = {each: [] for each in listings}
    # Leaves out what is served already, since files that came to name each other can be updated in any order.
    lacks: dict[ListedConnector, list[ListedConnector]] = {each: [] for each in listings}
    for listing in listings:
        served = state.served(listing.tenant)
        replaced = {name for each in listings if listing.tenant in each.tenants for name in each.names}
        for action in sorted(listing.references):
            found = providers(action, listing, listings)
            needs[listing] += found
            lacks[listing] += [] if action in served else found
            if not found and (action not in served or served[action] in replaced):
                problems.append(
                    f"{listing.sources[-1].path}: it names {action}, which {listing.tenant} would not have; "
                    "correct the name, or list that action's connector"
                )
    for graph in (needs, lacks):
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = " > ".join(str(each.sources[0].path) for each in error.args[1])
    problems.append(
        f"These name each other's actions: {cycle}. Add one of the references in a later version."
    )
    return []


def why_held(state: GatewayState, listing: ListedConnector, source: Source) -> str | None:
    """A folder does not undo the decisions of operators, or of automatic rollback."""
    canary = listing.sources[-1]
    canaries = {each.name: each.version for each in canary.manifests} if canary.canary else {}
    for manifest in source.manifests:
        row = state.connectors.get((listing.tenant, manifest.name))
        if row is None or row["owner"] != listing.tenant:
            continue
        if reason := _reason(row, manifest.version, canaries.get(manifest.name)):
            return f"{manifest.version} {reason}"
    return None


def _reason(row: "ConnectorInFull", version: str, canary: str | None) -> str | None:
    """`canary` is the version that the folder has as one."""
    once_stable = [row["stable"], *row["earlier"]]
    current = [*once_stable, *(each["version"] for each in (row["canary"], row["review"]) if each)]
    again = "Give the file a new version, or release this one again with `connector register`."
    if version == row["withdrawn"] and version not in current:
        return f"was rolled back or rejected. {again}"
    # `withdrawn` names only the last one.
    if version not in current and any(each["version"] == version for each in row["versions"]):
        return f"was withdrawn or replaced. {again}"
    if canary and canary in once_stable:
        if version == canary:
            return "was promoted. Make it the entry's `file`, and remove `canary`."
        if version in row["earlier"]:
            return f"gave way to {canary}."
    return None
