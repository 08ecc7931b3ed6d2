"""Answers in XML. It is imported when one first arrives, as lxml is slow to load."""

from agent_reach.connectors.base import Success
from agent_reach.connectors.xml.parsing import XmlError, decoded, local_name, parse_answer
from agent_reach.connectors.xml.reading import read_document
from agent_reach.connectors.xml.shapes import Shape, shape_for
from agent_reach.manifest.models import ActionSpec


class XmlReader:
    def __init__(self, action: ActionSpec) -> None:
        self._shape = shape_for(action)

    def success(self, body: bytes, content_type: str, encoding: str | None) -> Success:
        try:
            if self._shape.types != {"string"}:
                root, warnings = parse_answer(body, content_type, encoding)
                # A proxy's page has none of the system's fields, which `error_when` could take for a refusal.
                if local_name(root.tag) != "html":
                    return Success(read_document(root, self._shape), warnings=warnings)
            text, warnings = decoded(body, content_type, encoding)
            return Success(text, warnings=warnings)
        except XmlError as error:
            return Success(None, f"the answer is not usable XML ({error})")


def document_in(body: bytes, content_type: str, encoding: str | None) -> Success:
    """As it reads with no schema."""
    try:
        return Success(read_document(parse_answer(body, content_type, encoding)[0], Shape()))
    except XmlError as error:
        return Success(None, f"the answer is not usable XML ({error})")


def error_fields(body: bytes, content_type: str, encoding: str | None) -> object:
    """What an error's root element holds, or None if it is not XML."""
    try:
        root = parse_answer(body, content_type, encoding)[0]
        name = local_name(root.tag)
        return None if name == "html" else read_document(root, Shape())[name]
    except XmlError:
        return None
