"""The pages, in a module for each resource. A new module is found by itself."""

import importlib
import pkgutil

from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Page, page
from agent_reach.console.request import PageRequest


@page("/{missing:path}", "error.html")
async def _missing(_: PageRequest) -> Context:
    raise InputError("The console has no page at this address.", status=404)


def _found() -> list[Page]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    pages = (each for module in modules for each in vars(module).values() if isinstance(each, Page))
    # A fixed segment is matched before a name, as `{` sorts after letters.
    return sorted({each.path: each for each in pages}.values(), key=lambda each: each.path)


PAGES = (*_found(), _missing)
MENU = sorted((each for each in PAGES if each.link), key=lambda each: each.link.place if each.link else 0)
