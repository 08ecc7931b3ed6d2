"""Reading a WSDL from the texts in a manifest. It does no I/O, and is too slow for the event loop."""

import difflib
from collections.abc import Collection
from typing import Any
from urllib.parse import urljoin

from lxml import etree
from zeep import Settings
from zeep.wsdl import Document
from zeep.wsdl.bindings.soap import SoapBinding

from agent_reach.connectors.soap.manifest import SoapManifest
from agent_reach.connectors.xml.parsing import XmlError, local_name, parse
from agent_reach.manifest.errors import InvalidConnector

_XSD = "http://www.w3.org/2001/XMLSchema"
_BOUND = "{http://schemas.xmlsoap.org/wsdl/}binding//*[@use='encoded']"
# Schemas import this for `xml:lang`, and nobody should have to supply it.
_XML_SCHEMA = f"""<schema xmlns="{_XSD}" targetNamespace="http://www.w3.org/XML/1998/namespace">
{"".join(f'<attribute name="{name}" type="string"/>' for name in ("lang", "space", "base", "id"))}</schema>"""


class MissingDocument(Exception):
    """The WSDL needs a document that the manifest does not hold."""

    def __init__(self, address: str) -> None:
        self.address = address


class Wsdl:
    def __init__(self, manifest: SoapManifest) -> None:
        """Raises `MissingDocument` or `InvalidConnector`."""
        inline = manifest.wsdl.lstrip("\ufeff \t\r\n").startswith("<")
        # The values that each simple type allows, which zeep does not keep.
        self.choices: dict[str, list[str]] = {}
        self._encoded: set[tuple[str | None, str | None]] = set()
        try:
            address = urljoin(manifest.base_url, "?wsdl" if inline else manifest.wsdl)
            if not address.startswith(("http://", "https://")):
                raise InvalidConnector("wsdl: give its text, as in ${file:service.wsdl}, or its HTTP address")
            self._texts = {f"{scheme}://www.w3.org/2001/xml.xsd": _XML_SCHEMA for scheme in ("http", "https")}
            self._texts |= {urljoin(address, name): text for name, text in manifest.documents.items()}
            self._texts |= {address: manifest.wsdl} if inline else {}
            transport: Any = self
            self._document: Any = Document(address, transport, settings=Settings(force_https=False))
        except (MissingDocument, InvalidConnector):
            raise
        except Exception as error:  # noqa: BLE001 - zeep meets a malformed WSDL with any exception
            raise InvalidConnector(f"wsdl: it cannot be read: {str(error) or type(error).__name__}") from None
        self._binding = self._bound(manifest.port)
        # The value classes of the types that others extend. An answer may hold any of those.
        self.extended = {
            base for each in self._document.types.types for base in getattr(each, "_extension_types", ())
        }

    def load(self, address: str) -> bytes:
        """Zeep's transport. It gets only what the guarded parser has passed, without any DTD."""
        if address not in self._texts:
            raise MissingDocument(address)
        try:
            root = parse(self._texts[address])
        except XmlError as error:
            raise InvalidConnector(f"wsdl: {address} is not usable XML: {error}") from None
        if local_name(root.tag) not in ("definitions", "schema"):
            raise InvalidConnector(f"wsdl: {address} is neither a WSDL 1.1 document nor a schema")
        for schema in root.iter(f"{{{_XSD}}}schema"):
            for node in schema.iter(f"{{{_XSD}}}simpleType"):
                name = node.get("name") or next(node.iterancestors()).get("name", "Anonymous")
                key = etree.QName(schema.get("targetNamespace"), name).text
                values = [each.get("value", "") for each in node.iterfind(f"*/{{{_XSD}}}enumeration")]
                # Unnamed types go by their element's name, which two of them may share.
                self.choices[key] = values if self.choices.get(key, values) == values else []
        for node in root.iterfind(_BOUND):
            *_, operation, binding, _ = node.iterancestors()
            self._encoded.add((binding.get("name"), operation.get("name")))
        return etree.tostring(root)

    def operation(self, name: str) -> Any:
        """Raises `InvalidConnector`."""
        operations = self._binding.all()
        if name not in operations or operations[name].input is None:
            raise InvalidConnector(f"the WSDL has no operation {name}; {suggestion(name, operations)}")
        if (self._binding.name.localname, name) in self._encoded:
            raise InvalidConnector(f"{name} uses SOAP encoding; only literal operations are supported")
        return operations[name]

    def _bound(self, port: str | None) -> Any:
        services = self._document.services.values()
        found = {name: each.binding for service in services for name, each in service.ports.items()}
        found = found or {each.name.localname: each for each in self._document.bindings.values()}
        ports = {name: binding for name, binding in found.items() if isinstance(binding, SoapBinding)}
        if not ports:
            raise InvalidConnector("wsdl: it has no binding for SOAP over HTTP")
        if port is not None and port not in ports:
            raise InvalidConnector(f"port: the WSDL has no SOAP port {port}; {suggestion(port, ports)}")
        return ports[port or next(iter(ports))]


def suggestion(word: str, known: Collection[str]) -> str:
    if nearest := difflib.get_close_matches(word, known, 1):
        return f"did you mean {nearest[0]}?"
    return f"it has {', '.join(sorted(known)[:30]) or 'none'}"
