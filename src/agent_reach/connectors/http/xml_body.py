"""The `xml` body of a request. It is imported when a manifest has one, as lxml is slow to load."""

from typing import Any

from aiohttp.helpers import parse_mimetype

from agent_reach.connectors.xml.writing import check_template, document, trusted


class XmlBody:
    def __init__(self, template: dict[str, Any], content_type: str | None) -> None:
        """Raises `ValueError`, with the cause and the fix."""
        if len(template) != 1 or isinstance(next(iter(template.values())), list):
            raise ValueError("`xml` has one key, the root element, as in {Order: {Id: params.id}}")
        check_template(template)
        ((self._root, content),) = trusted(template).items()
        self.content = {} if content is None else content
        self._taken = {_local(name) for name in self.content} if isinstance(self.content, dict) else set()
        self._charset = parse_mimetype(content_type or "").parameters.get("charset", "utf-8")
        try:
            "text".encode(self._charset)
        except LookupError:
            raise ValueError(f"there is no charset {self._charset}; use one such as utf-8 or gbk") from None

    def takes(self, name: str) -> bool:
        """Whether a param may be added to the root. Many systems would read `p:Owner` as `Owner`."""
        return _local(name) not in self._taken

    def write(self, content: Any) -> bytes:
        """Raises `ValueError`."""
        return document(self._root, content, self._charset)


def _local(name: str) -> str:
    return name.removeprefix("@").rpartition(":")[2]
