"""How every list pages, is searched and is sorted.

A cursor holds the place in the order of the last entry given, never a count of entries. So one that is there
throughout is given exactly once, whatever others arrive or leave between two pages.
"""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
from fastapi import Depends, Query
from pydantic import ConfigDict, with_config
from sqlalchemy import Column, RowMapping, Select, func, or_, select, tuple_

from agent_reach.api.base import PRINTABLE
from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import Database

T = TypeVar("T")
U = TypeVar("U")
View = TypeVar("View", bound=Mapping[str, object])
Place = tuple[str | float, ...]

# Of a list that has no bound.
DEFAULT_LIMIT = 50
# What a text is sorted by, which its cursor has to hold.
_SORTED_CHARACTERS = 100
_NAMES = ("name", "tenant", "app", "action", "host")


@with_config(ConfigDict(revalidate_instances="always"))
@dataclass(frozen=True, slots=True)
class Paging:
    limit: Annotated[int | None, Query(ge=1, le=1000)] = None
    after: Annotated[
        str | None, Query(max_length=2000, description="From the `Link` of the page before.")
    ] = None
    sort: Annotated[str | None, Query(max_length=64, description="A field. `-` before it reverses.")] = None
    q: Annotated[
        str | None, Query(max_length=255, pattern=PRINTABLE, description="Only entries with this in a name.")
    ] = None


Paged = Annotated[Paging, Depends()]


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """Its route answers with the items, and gives the rest in `Link` and `X-Total-Count`."""

    items: list[T]
    # The `after` of the next page, if there is one.
    next: str | None = None
    # In all pages. None where counting would be slow.
    total: int | None = None
    # The fields by which it can be sorted.
    sorts: tuple[str, ...] = ()

    def of(self, items: Iterable[U]) -> "Page[U]":
        """The same page, with its items in another form."""
        return Page(list(items), self.next, self.total, self.sorts)


@dataclass(frozen=True, slots=True)
class Seek:
    """What `Paging` asks of one list, checked."""

    sorts: tuple[str, ...]
    sort: str
    limit: int | None
    after: Place | None

    @classmethod
    def of(cls, paging: Paging, sorts: Iterable[str], sort: str, limit: int | None) -> "Seek":
        """`sort` and `limit` are the list's defaults."""
        sorts, sort = tuple(sorts), paging.sort or sort
        if sort and sort.removeprefix("-") not in sorts:
            choice = f"Sort by {', '.join(sorts)}, with `-` before it for the reverse."
            raise Refusal("invalid_request", f"This list cannot be sorted by {sort!r}. {choice}")
        return cls(sorts, sort, paging.limit or limit, _place(paging.after, sort) if paging.after else None)

    @property
    def field(self) -> str:
        return self.sort.removeprefix("-")

    @property
    def descending(self) -> bool:
        return self.sort.startswith("-")

    @property
    def fetch(self) -> int:
        """One more than a page, to learn whether another follows."""
        return (self.limit or DEFAULT_LIMIT) + 1

    def place(self, *kinds: type) -> Place | None:
        """`after`, for a query whose order has values of these kinds."""
        if self.after is not None and (
            tuple(map(type, self.after)) != kinds or any("\0" in str(each) for each in self.after)
        ):
            raise _bad_cursor()
        return self.after

    def page(self, found: list[T], place_of: Callable[[T], Place], total: int | None = None) -> Page[T]:
        """`found` goes on past the page, if there is more."""
        items = found[: self.limit]
        if len(items) == len(found):
            return Page(items, None, len(items) if self.after is None else total, self.sorts)
        cursor = base64.urlsafe_b64encode(msgspec.json.encode((self.sort, place_of(items[-1]))))
        return Page(items, cursor.decode().rstrip("="), total, self.sorts)


def page_of_list(
    items: Iterable[View],
    paging: Paging,
    order: Callable[[View], Place],
    *,
    view: type[View] | None = None,
    limit: int | None = None,
) -> Page[View]:
    """For what is in memory. `order` is the default order, and differs for any two items.

    It sorts by any scalar field of the TypedDict `view`, or else by any that the items have.
    """
    items = list(items)
    fields = dict.fromkeys(name for item in items for name in item)
    held = (name for name in fields if all(isinstance(i.get(name), str | int | float | None) for i in items))
    sorts = _scalar_fields(view) if view else held if items else [(paging.sort or "").removeprefix("-")]
    seek = Seek.of(paging, sorts, "", limit)

    def place_of(item: View) -> Place:
        if not seek.sort:
            return order(item)
        value: Any = item.get(seek.field)
        # Those without a value come last, in both directions.
        last = int((value is None) != seek.descending)
        value = value.casefold()[:_SORTED_CHARACTERS] if isinstance(value, str) else float(value or 0)
        return last, value, *order(item)

    sought = (paging.q or "").casefold()
    found = [item for item in items if any(sought in str(item.get(n) or "").casefold() for n in _NAMES)]
    found.sort(key=place_of, reverse=seek.descending)
    total = len(found)
    if (after := seek.after) is not None:
        try:
            found = [i for i in found if (place_of(i) < after if seek.descending else place_of(i) > after)]
        except TypeError:
            raise _bad_cursor() from None
    return seek.page(found, place_of, total)


async def page_of_table(
    database: Database,
    query: Select[Any],
    paging: Paging,
    orders: Mapping[str, Sequence[Column[Any]]],
    *,
    names: Sequence[Column[Any]],
    count: bool = False,
) -> Page[RowMapping]:
    """For what may be a million rows. `q` looks in `names`. `count` where an index holds just those wanted.

    `orders` has each sort's columns, which an index must serve, and which end with a unique one. The first is
    the default, and has a `-` before its name if that is descending.
    """
    by_field = {sort.removeprefix("-"): columns for sort, columns in orders.items()}
    seek = Seek.of(paging, by_field, next(iter(orders)), DEFAULT_LIMIT)
    columns = by_field[seek.field]
    if paging.q:
        query = query.where(or_(*(name.icontains(paging.q, autoescape=True) for name in names)))
    onward = query.order_by(*(each.desc() if seek.descending else each for each in columns))
    if after := seek.place(*(each.type.python_type for each in columns)):
        onward = onward.where(tuple_(*columns) < after if seek.descending else tuple_(*columns) > after)
    rows, total = await database.rows(onward.limit(seek.fetch)), None
    if count and (after or len(rows) == seek.fetch):
        total = (await database.rows(select(func.count().label("n")).select_from(query.subquery())))[0]["n"]
    return seek.page(rows, lambda row: tuple(row[each.name] for each in columns), total)


def by_tenant_and_name(item: Mapping[str, Any]) -> Place:
    return item["tenant"], item["name"]


def _scalar_fields(view: type) -> list[str]:
    def scalar(kind: Any) -> bool:
        if get_origin(kind) in (Union, UnionType):
            return all(map(scalar, get_args(kind)))
        return kind in (str, int, float, bool, NoneType) or get_origin(kind) is Literal

    return [name for name, kind in get_type_hints(view).items() if scalar(kind)]


def _place(cursor: str, sort: str) -> Place:
    try:
        text = base64.urlsafe_b64decode(cursor + "==")
        made_for, place = msgspec.json.decode(text, type=tuple[str, tuple[str | int | float, ...]])
    except ValueError:
        raise _bad_cursor() from None
    if made_for != sort or not place:
        raise _bad_cursor()
    return place


def _bad_cursor() -> Refusal:
    return Refusal(
        "invalid_request",
        "`after` is not from a page of this list in this order. Start again from the first page.",
    )
