"""What a browser posted, read as the values that the admin API takes."""

import math
from collections.abc import Mapping
from typing import Any

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from agent_reach.api.wire import headers_of, read_body
from agent_reach.console.language import InputError
from agent_reach.protocol import jsonio

_MAX_FIELDS = 2000


class Form(dict[str, str]):
    """A field that was not sent is empty. An upload is its text, and its name is `<field>.name`."""

    def __init__(self, fields: Mapping[str, str] = {}) -> None:
        super().__init__(fields)
        # By field, while its page is rendered.
        self.errors: dict[str, str] = {}
        self.labels: dict[str, str] = {}

    @classmethod
    def showing(cls, values: Mapping[str, Any]) -> "Form":
        """Stored values, as a browser would send them back untouched."""
        return cls({name: _as_typed(value) for name, value in values.items()})

    def labelled(self, name: str, label: str) -> str | None:
        """Notes a field's label, and gives its error."""
        self.labels[name] = label
        return self.errors.get(name)

    def __missing__(self, name: str) -> str:
        return ""

    def text(self, name: str) -> str | None:
        return self[name].strip() or None

    def ticked(self, name: str) -> bool:
        return bool(self[name])

    def words(self, name: str) -> list[str]:
        return self[name].replace(",", " ").replace("，", " ").split()

    def number(self, name: str) -> int | float | None:
        if (text := self.text(name)) is None:
            return None
        if text.isdecimal() and len(text) < 100:
            return int(text)
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError("Enter a number.", field=name)
        return int(value) if value.is_integer() else value

    def json(self, name: str) -> Any:
        try:
            return jsonio.loads(self[name]) if self.text(name) else None
        except jsonio.JsonError:
            raise InputError(
                "This is not valid JSON. Check its quotes, commas and brackets.", field=name
            ) from None


def _as_typed(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "on" if value else ""
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


async def read_form(request: Request, limit: int) -> Form:
    body = await read_body(request.scope, request.receive, headers_of(request.scope), limit)

    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    form = Form()
    try:
        reading = Request(request.scope, replay).form(
            max_files=1, max_fields=_MAX_FIELDS, max_part_size=limit
        )
        async with reading as fields:
            for name, value in fields.items():
                if not isinstance(value, UploadFile):
                    # Browsers send every line end as CR LF, whatever was typed.
                    form[name] = value.replace("\r\n", "\n")
                elif value.filename:
                    form[f"{name}.name"] = value.filename
                    form[name] = _decoded(await value.read())
    except (HTTPException, ValueError):
        raise InputError("The form could not be read. Reload the page, and send it again.") from None
    return form


def _decoded(content: bytes) -> str:
    """Empty if it is not text."""
    try:
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        return ""
