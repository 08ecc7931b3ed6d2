"""The decisions of operators, and of automatic rollback, that a folder does not undo."""

from agent_reach.cli.apply.folder import Listing, Source
from agent_reach.cli.apply.state import Row, State


def why_held(state: State, listing: Listing, source: Source) -> str | None:
    canary = listing.sources[-1]
    canaries = {each.name: each.version for each in canary.manifests} if canary.canary else {}
    for manifest in source.manifests:
        row = state.connectors.get((listing.tenant, manifest.name))
        if row is None or row["owner"] != listing.tenant:
            continue
        if reason := _reason(row, manifest.version, canaries.get(manifest.name)):
            return f"{manifest.version} {reason}"
    return None


def _reason(row: Row, version: str, canary: str | None) -> str | None:
    """`canary` is the version that the folder has as one."""
    once_stable = [row["stable"], *row["earlier"]]
    current = [*once_stable, *(row[stage]["version"] for stage in ("canary", "review") if row[stage])]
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
