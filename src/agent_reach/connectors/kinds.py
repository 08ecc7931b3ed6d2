"""The kinds of connector. A kind's module is imported when a manifest first names it."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from agent_reach.connectors.base import Kind
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import read_manifest
from agent_reach.manifest.models import Manifest

GROUP = "agent_reach.connector_kinds"
# Each is a module of this package with a `KIND`. One that needs an extra has the extra's name.
_OWN = ("http", "graphql", "soap", "grpc", "amqp", "smtp", "sql", "command", "mcp", "workflow")


@cache
def _own() -> dict[str, EntryPoint]:
    modules = {name: name for name in _OWN} | {"python": "sandbox"}
    return {name: EntryPoint(name, f"{__package__}.{module}:KIND", GROUP) for name, module in modules.items()}


@cache
def _all() -> dict[str, EntryPoint]:
    """Reading every installed package's metadata is slow, so the own kinds do without."""
    return _own() | {point.name: point for point in entry_points(group=GROUP) if point.name not in _OWN}


def kind_names() -> list[str]:
    return list(_all())


@cache
def kind_named(name: str) -> Kind:
    """Raises `InvalidConnector` if what it needs is not installed."""
    point = _own().get(name) or _all().get(name)
    if point is None:
        raise InvalidConnector(f"the kind {name} is not installed; install the package that has it")
    try:
        kind: Kind = point.load()
    except ImportError as error:
        fix = f"install agent-reach-gateway[{name}]" if name in _OWN else "install what its package needs"
        raise InvalidConnector(f"the kind {name} needs {error.name}, which is missing; {fix}") from None
    return kind


def load_manifest(text: str, filename: str) -> Manifest:
    """`read_manifest`, for the installed kinds that are written as manifests."""
    kinds = [name for name in kind_names() if name != "python"]
    return read_manifest(text, filename, kinds, lambda name: kind_named(name).manifest)
