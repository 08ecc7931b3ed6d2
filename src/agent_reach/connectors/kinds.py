"""The kinds of connector. A kind's module is imported when a manifest first names it."""

from importlib import import_module

from agent_reach.connectors.base import Kind

_MODULES = {
    "http": "agent_reach.connectors.http",
    "python": "agent_reach.connectors.sandbox",
}


def kind_names() -> list[str]:
    return sorted(_MODULES)


def kind_named(name: str) -> Kind:
    kind: Kind = import_module(_MODULES[name]).KIND
    return kind
