"""One action's envelopes: writing the request, and reading the answer."""

import base64
import email
import uuid
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from lxml import etree

from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.connectors.http.exchange import Answer
from agent_reach.connectors.soap.bodies import write_body
from agent_reach.connectors.soap.contents import schema_of
from agent_reach.connectors.soap.faults import SOAP_11, SOAP_12, failure_of
from agent_reach.connectors.soap.manifest import SoapAction
from agent_reach.connectors.soap.wsdl import Wsdl
from agent_reach.connectors.tolerant import Warnings
from agent_reach.connectors.xml.parsing import XmlError, parse_answer
from agent_reach.connectors.xml.reading import read_content
from agent_reach.connectors.xml.shapes import Shape, shape_for

_ADDRESSING = "http://www.w3.org/2005/08/addressing"
_INCLUDE = "{http://www.w3.org/2004/08/xop/include}Include"


class Messages:
    def __init__(self, action: SoapAction, wsdl: Wsdl) -> None:
        """Raises `InvalidConnector`."""
        operation = wsdl.operation(action.operation)
        self._input, self._output = operation.input, operation.output
        self._addressed = operation.abstract.wsa_action
        self.namespace: str = operation.nsmap["soap-env"]
        self.input_schema = schema_of(self._input.body, wsdl, reading=False)
        answered = self._output is not None and self._output.body is not None
        self.output_schema = schema_of(self._output.body, wsdl, reading=True) if answered else None
        self.declared_headers: list[str] = [element.name for _, element in self._input.header.type.elements]
        self.reader = Reader(action, self.output_schema, answered and self._output._is_body_wrapped)
        quoted = f'"{operation.soapaction or ""}"'
        self.http_headers = (
            {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": quoted}
            if self.namespace == SOAP_11
            else {
                "Content-Type": "application/soap+xml; charset=utf-8"
                + (f"; action={quoted}" if operation.soapaction else "")
            }
        )

    def write(self, params: dict[str, Any], headers: list[etree._Element], address: str) -> bytes:
        """Raises `Unwritable`."""
        envelope = etree.Element(f"{{{self.namespace}}}Envelope", nsmap={"soap": self.namespace})
        if headers or self._addressed:
            header = etree.SubElement(envelope, f"{{{self.namespace}}}Header")
            header.extend(headers)
            addressing = {"Action": self._addressed, "MessageID": uuid.uuid4().urn, "To": address}
            for name, text in addressing.items() if self._addressed else ():
                etree.SubElement(header, f"{{{_ADDRESSING}}}{name}", nsmap={"wsa": _ADDRESSING}).text = text
        # With several parts, zeep's element is the Body itself.
        parent = (
            envelope
            if self._input._is_body_wrapped
            else etree.SubElement(envelope, f"{{{self.namespace}}}Body")
        )
        if (body := self._input.body) is not None:
            own = {name: value for name, value in params.items() if name in self.input_schema["properties"]}
            write_body(parent, body, own)
        return etree.tostring(envelope, encoding="utf-8", xml_declaration=True)


class Reader:
    """It holds nothing of the WSDL, so that it can go to another process with a large answer."""

    def __init__(self, action: SoapAction, output_schema: dict[str, Any] | None, wrapped: bool) -> None:
        self._action, self.output_schema, self._wrapped = action, output_schema, wrapped

    @cached_property
    def _shape(self) -> Shape:
        return shape_for(self._action, self.output_schema)

    def read(self, answer: Answer) -> Outcome:
        outcome = self._outcome_of(answer)
        return answer.describe(outcome) if isinstance(outcome, Success) else outcome

    def _outcome_of(self, answer: Answer) -> Outcome:
        if answer.accepted and (answer.unreadable or not answer.body.strip()):
            if self.output_schema is None and not answer.unreadable:
                return Success(None)
            return _unjudged(answer.unreadable or "it is empty")
        if answer.unreadable and answer.status == 400 and 400 not in self._action.no_effect:
            # It may hold a fault that blames the server.
            return _unjudged(answer.unreadable)
        try:
            body, warnings = _body_of(answer)
        except XmlError as error:
            return _unjudged(str(error)) if answer.accepted else answer.failure(self._action.no_effect)
        if (fault := body.find(str(body.tag).removesuffix("Body") + "Fault")) is not None:
            return failure_of(fault, answer, self._action.no_effect)
        if not answer.accepted:
            return answer.failure(self._action.no_effect)
        if self.output_schema is None:
            return Success(None)
        try:
            if not len(body):
                raise XmlError("its body is empty")
            content = body if self._wrapped else body[0]
            return Success(read_content(content, self._shape), warnings=warnings)
        except XmlError as error:
            return Success(None, f"the answer is not usable XML ({error})")


def _unjudged(cause: str) -> Failure:
    """Some services send their faults in a 200, so one that cannot be read proves nothing either way."""
    return Failure("maybe_done", "invalid_result", f"The system's answer could not be judged: {cause}.")


def _body_of(answer: Answer) -> tuple[etree._Element, Warnings]:
    if answer.content_type.lower().startswith("multipart/related"):
        root, warnings = _unpacked(answer)
    else:
        root, warnings = parse_answer(answer.body, answer.content_type, answer.encoding)
    for namespace in (SOAP_11, SOAP_12):
        if root.tag == f"{{{namespace}}}Envelope" and (body := root.find(f"{{{namespace}}}Body")) is not None:
            return body, warnings
    raise XmlError("it is not a SOAP envelope")


def _unpacked(answer: Answer) -> tuple[etree._Element, Warnings]:
    """An MTOM answer, with its attachments put back in as base64."""
    head = f"Content-Type: {answer.content_type}\r\n\r\n".encode(errors="replace")
    try:
        parts: list[Any] = [
            part for part in email.message_from_bytes(head + answer.body).walk() if not part.is_multipart()
        ]
    except RecursionError:
        parts = []
    if not parts:
        raise XmlError("it is not a SOAP envelope")
    first, *others = parts
    label = str(first.get("Content-Type", ""))
    root, warnings = parse_answer(first.get_payload(decode=True), label, answer.encoding)
    attached = {f"cid:{str(part.get('Content-ID')).strip('<> ')}": part for part in others}
    for include in list(root.iter(_INCLUDE)):
        # Each is used once, so the answer cannot grow.
        part, parent = attached.pop(unquote(include.get("href", "")), None), include.getparent()
        if part is not None and parent is not None:
            parent.remove(include)
            parent.text = base64.b64encode(part.get_payload(decode=True)).decode()
    return root, warnings
