"""How every `list` command pages, searches and sorts."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest
from agent_reach.cli.output import emit, warn


@dataclass(frozen=True, slots=True)
class Paging:
    search: Annotated[str | None, typer.Option(help="Only those with this text in a name.")] = None
    sort: Annotated[str | None, typer.Option(help="A field of --json. A - before it reverses.")] = None
    limit: Annotated[int | None, typer.Option(min=1, max=1000, help="How many on a page.")] = None
    after: Annotated[str | None, typer.Option(help="The next page, as the page before gave it.")] = None


_OPTIONS = inspect.signature(Paging).parameters


def paged(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `Paging`, which reach it as its first parameter."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(Paging(**{name: given.pop(name) for name in _OPTIONS}), **given)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *_OPTIONS.values()]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options


def show_page(request: AdminRequest, paging: Paging, as_json: bool, show: Callable[[Any], None]) -> None:
    page = request.page(q=paging.search, sort=paging.sort, limit=paging.limit, after=paging.after)
    if page.items or as_json or not (paging.search or paging.after):
        emit(page.items, as_json, show)
    else:
        # The command's own words would say that there are none at all.
        print("There are no more." if paging.after else "Nothing matches.")
    tell_of_more(page.after, page.total)


def tell_of_more(after: str | None, total: int | str | None) -> None:
    if after:
        in_all = "" if total is None else f", {total} in all"
        warn(f"There are more{in_all}. For the next page, add --after {after}")
