"""Writing params as the elements of a message, in the order and namespaces of its schema.

Zeep's own rendering cannot leave out an optional group, and drops the second branch of a choice unsaid.
"""

from typing import Any

from lxml import etree
from zeep import xsd

from agent_reach.connectors.soap.contents import fields_of, is_complex
from agent_reach.connectors.xml.writing import Unwritable, xml_text

_NIL = "{http://www.w3.org/2001/XMLSchema-instance}nil"


def write_body(parent: etree._Element, body: Any, params: dict[str, Any]) -> None:
    """Raises `Unwritable`."""
    value = params if is_complex(body.type) else params.get("value", "")
    _content(etree.SubElement(parent, body.qname), body.type, value, body.name)


def _content(node: etree._Element, kind: Any, value: Any, name: str) -> None:
    """Of an element, or of one round of a group that repeats."""
    if not is_complex(kind):
        node.text = xml_text(value, name)
        return
    if not isinstance(value, dict):
        raise Unwritable(f"`{name}` must be an object")
    fields = {field.name: field for field in fields_of(kind, reading=False)}
    given = {}
    for key, child in value.items():
        if (field := fields.get(key)) is None:
            raise Unwritable(f"`{name}` has no field `{key[:80]}`")
        if child == [] or (child is None and (field.repeats or not getattr(field.node, "nillable", False))):
            continue
        if isinstance(field.node, xsd.Attribute):
            node.set(field.node.qname, xml_text(child, key))
        else:
            given[field.key] = child
    if not isinstance(kind, xsd.ComplexType):
        _members(node, kind, given, name)
        return
    for key, part in kind.elements_nested:
        if isinstance(part, xsd.Element):
            node.text = xml_text(given.get(key, ""), name)
        elif part is not None:
            _member(node, key, part, given, name)


def _members(node: etree._Element, group: Any, given: dict[str, Any], name: str) -> None:
    group = group.child if isinstance(group, xsd.Group) else group
    members = group.elements_nested
    if isinstance(group, xsd.Choice):
        branches = [given.keys() & ({key} if key else dict(part.elements)) for key, part in members]
        if not (chosen := set().union(*branches)):
            return
        if chosen not in branches:
            raise Unwritable(f"`{name}` takes only one of {', '.join(sorted(chosen))}")
        members = [members[branches.index(chosen)]]
    for key, part in members:
        _member(node, key, part, given, name)


def _member(node: etree._Element, key: str, part: Any, given: dict[str, Any], name: str) -> None:
    """What is missing is left out. The input schema and the service say what is required."""
    if is_complex(part) and not part.accepts_multiple:
        _members(node, part, given, name)
    elif key in given:
        value = given[key]
        for item in value if part.accepts_multiple and isinstance(value, list) else [value]:
            if is_complex(part):
                _content(node, part, item, name)
            elif item is None:
                etree.SubElement(node, part.qname).set(_NIL, "true")
            else:
                _content(etree.SubElement(node, part.qname), part.type, item, key)
