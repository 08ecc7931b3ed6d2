"""How every list pages, is searched and is sorted."""

from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Paging:
    limit: Annotated[int | None, Query(ge=1, le=1000)] = None
    after: Annotated[
        str | None, Query(max_length=2000, description="From the `Link` of the page before.")
    ] = None
    sort: Annotated[str | None, Query(max_length=64, description="A field. `-` before it reverses.")] = None
    q: Annotated[str | None, Query(max_length=255, description="Only entries with this in a name.")] = None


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
