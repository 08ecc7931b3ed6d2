"""The check, at registration, that each `fallback` can serve."""

from collections.abc import Iterable, Sequence

from agent_reach.catalog.versions import Version
from agent_reach.manifest.models import ActionSpec
from agent_reach.protocol.replies import Refusal


def require_fallbacks(filename: str, new: Sequence[Version], others: Iterable[Version]) -> None:
    """`others` are the tenant's connectors that these do not replace. Raises `Refusal`."""
    specs = {action.name: action.spec for version in (*others, *new) for action in version.offered}
    for spec in (action.spec for version in new for action in version.offered):
        if problem := _problem(spec, specs):
            raise Refusal("invalid_request", f"{filename}: {spec.name}: {problem}")


def _problem(spec: ActionSpec, specs: dict[str, ActionSpec]) -> str | None:
    name = spec.fallback.action if spec.fallback else None
    if name is not None and name not in specs:
        return f"fallback names {name}, but no such action is in this file or this tenant; register it first"
    path = [spec.name]
    while name in specs and name not in path:
        assert name is not None
        path.append(name)
        rule = specs[name].fallback
        name = rule.action if rule else None
    if name == spec.name:
        return f"its fallback leads back to it ({' > '.join([*path, spec.name])}); remove one of them"
    return None
