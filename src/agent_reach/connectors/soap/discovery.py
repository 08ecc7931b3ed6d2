"""Registering: fetches what the WSDL lacks, and pins it and the actions' schemas in the manifest."""

import asyncio
from typing import Any

from yarl import URL

from agent_reach.connectors.base import Discovered, Failure, Host, Invocation
from agent_reach.connectors.http.exchange import Exchange, Request
from agent_reach.connectors.soap.headers import params_in
from agent_reach.connectors.soap.manifest import SoapAction, SoapManifest
from agent_reach.connectors.soap.messages import Messages
from agent_reach.connectors.soap.wsdl import MissingDocument, Wsdl, suggestion
from agent_reach.connectors.xml.parsing import XmlError, decoded
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.expressions import fields_below
from agent_reach.schema.compiling import declared_properties

_MAX_DOCUMENTS = 64
_MAX_CHARACTERS = 8 * 1024 * 1024


async def discover(manifest: SoapManifest, host: Host, invocation: Invocation) -> Discovered | Failure:
    origin = URL(manifest.base_url).origin()
    # Only a read follows redirects, and one could lead to another origin.
    invocation.action = invocation.action.model_copy(update={"effect": "write"})
    exchange = Exchange(manifest.model_copy(update={"base_url": str(origin)}), host.off_limits)
    try:
        for _ in range(_MAX_DOCUMENTS + 1):
            if sum(map(len, [manifest.wsdl, *manifest.documents.values()])) > _MAX_CHARACTERS:
                break
            try:
                return await asyncio.to_thread(_pinned, manifest)
            except MissingDocument as missing:
                address = missing.address
            text = await _fetch(exchange, invocation, origin, address, manifest.encoding)
            if isinstance(text, Failure):
                text.message = f"For {address}: {text.message}"
                return text
            manifest = manifest.model_copy(update={"documents": manifest.documents | {address: text}})
    finally:
        await exchange.close()
    raise InvalidConnector(
        f"wsdl: it has over {_MAX_DOCUMENTS} documents or 8 MiB; give a smaller one as text"
    )


def discover_offline(manifest: SoapManifest, action: str) -> Discovered:
    try:
        return _pinned(manifest)
    except MissingDocument as missing:
        raise InvalidConnector(
            f"wsdl: {missing.address} would have to be fetched. Save the WSDL beside the manifest and write "
            "`wsdl: ${file:service.wsdl}`, with what it imports in `documents`"
        ) from None


async def _fetch(
    exchange: Exchange, invocation: Invocation, origin: URL, address: str, encoding: str | None
) -> str | Failure:
    try:
        url = URL(address)
    except ValueError:
        url = URL()
    if (url.scheme, url.host, url.port) != (origin.scheme, origin.host, origin.port):
        raise InvalidConnector(
            f"wsdl: it needs {address}, and only {origin} is asked; "
            f'save it, and add `documents: {{"{address}": "${{file:NAME}}"}}`'
        )
    headers = exchange.headers()
    headers["Accept"] = "text/xml, application/xml, */*;q=0.8"
    answer = await exchange.send(invocation, Request("GET", url.raw_path, url.raw_query_string, headers))
    if isinstance(answer, Failure):
        return answer
    if not answer.accepted:
        return answer.failure([])
    try:
        if answer.unreadable:
            raise XmlError(answer.unreadable)
        text, mended = decoded(answer.body, answer.content_type, encoding)
        if mended:
            raise XmlError("it could not be decoded; set `encoding` to its charset")
        return text
    except XmlError as error:
        raise InvalidConnector(f"wsdl: {address} cannot be read: {error}") from None


def _pinned(manifest: SoapManifest) -> Discovered:
    wsdl = Wsdl(manifest)
    document = manifest.document()
    problems, warnings = [], []
    for index, (action, written) in enumerate(zip(manifest.actions, document["actions"], strict=True)):
        headers = manifest.headers_of(action)
        try:
            messages = Messages(action, wsdl)
            written["input_schema"] = _input_schema(action, messages.input_schema, params_in(headers))
        except InvalidConnector as error:
            problems.append(f"actions[{index}]: {error}")
            continue
        except (AttributeError, TypeError, ValueError, RecursionError):
            problems.append(f"actions[{index}]: the WSDL's messages for {action.operation} cannot be used")
            continue
        # The WSDL describes the whole answer, not what `select` makes of it.
        if messages.output_schema and not (action.response and action.response.select):
            written.setdefault("output_schema", messages.output_schema)
        sent = {name.rpartition(":")[2] for name in headers}
        warnings += [
            f"{action.name}: the WSDL has a header {name}; if the system needs it, add it to soap_headers."
            for name in messages.declared_headers
            if name not in sent
        ]
    if problems:
        raise InvalidConnector(*problems[:20])
    return Discovered(document, warnings)


def _input_schema(action: SoapAction, offered: dict[str, Any], in_headers: set[str]) -> dict[str, Any]:
    fields, required = offered["properties"], offered.get("required", [])
    hidden = {*action.bind, *(action.deferred.sent(None) if action.deferred else [])}
    feeds_bind = {name for source in action.bind.values() for name in fields_below(source, "params") or ()}
    if "input_schema" in action.model_fields_set:
        schema = action.input_schema
    else:
        properties = {name: {"type": "string"} for name in sorted(in_headers | feeds_bind)} | fields
        schema = offered | {
            "properties": {name: each for name, each in properties.items() if name not in hidden}
        }
        if required:
            schema["required"] = [name for name in required if name not in hidden]
    params = declared_properties(schema) | hidden
    if stranded := params.difference(fields, in_headers, feeds_bind):
        name = min(stranded)
        raise InvalidConnector(f"{action.operation} takes no {name}; {suggestion(name, fields)}")
    if missing := in_headers.union(required) - params:
        raise InvalidConnector(f"{min(missing)} is needed; add it to input_schema's properties or to bind")
    return schema
