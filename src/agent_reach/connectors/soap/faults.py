"""What a SOAP fault proves."""

from typing import Any

from lxml import etree

from agent_reach.connectors.base import Failure, failure_for_status
from agent_reach.connectors.http.exchange import Answer
from agent_reach.connectors.tolerant import quotable
from agent_reach.connectors.xml.parsing import XmlError
from agent_reach.connectors.xml.reading import read_content
from agent_reach.connectors.xml.shapes import Shape
from agent_reach.net.retry_after import retry_after_of

SOAP_11 = "http://schemas.xmlsoap.org/soap/envelope/"
SOAP_12 = "http://www.w3.org/2003/05/soap-envelope"

_NOT_PROCESSED = {"VersionMismatch", "MustUnderstand", "DataEncodingUnknown"}
_SECURITY = {
    "FailedAuthentication",
    "FailedCheck",
    "InvalidSecurity",
    "InvalidSecurityToken",
    "MessageExpired",
    "SecurityTokenUnavailable",
    "UnsupportedSecurityToken",
}


def failure_of(fault: etree._Element, answer: Answer, no_effect: list[int]) -> Failure:
    values = fault.findall("{*}faultcode") or fault.findall("{*}Code//{*}Value")
    code = ".".join((value.text or "").strip().rpartition(":")[2] for value in values)
    said = quotable((fault.findtext("{*}faultstring") or fault.findtext("{*}Reason/{*}Text") or code).strip())
    details = {"fault": code, **_detail(fault)}
    steps = code.split(".")
    # A service may act, and then fail to sign in to another one.
    while_processing = steps[0] in ("Server", "Receiver")
    if not while_processing and not _SECURITY.isdisjoint(steps):
        message = f"The system did not accept the login: {said}"
        return Failure("not_done", "upstream_auth", message, details=details, stale_credential=True)
    if steps[0] in _NOT_PROCESSED:
        return Failure(
            "not_done", "upstream_error", f"The system could not take the message: {said}", details=details
        )
    message, status = f"The system reported a fault: {said}", answer.status
    if steps[0] in ("Client", "Sender") and status not in (401, 403, 429):
        return Failure("business", "upstream_rejected", f"The system refused: {said}", details=details)
    # The fault does not blame the request, so a 400 around it proves nothing.
    if status not in (no_effect if while_processing else (401, 403, 429, *no_effect)):
        status = 500
    wait = retry_after_of(answer.headers.get("Retry-After"))
    proven = no_effect if answer.status in no_effect else ()
    return failure_for_status(status, message, no_effect=proven, retry_after=wait, details=details)


def _detail(fault: etree._Element) -> dict[str, Any]:
    try:
        found = [read_content(node, Shape()) for node in fault.iterchildren("{*}detail", "{*}Detail")]
    except XmlError:
        return {}
    return {"detail": found[0]} if found and found[0] and "\ufffd" not in str(found[0]) else {}
