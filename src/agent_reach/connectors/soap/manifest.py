"""What a manifest of kind `soap` adds to the common keys."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from agent_reach.connectors.http.service import HttpService
from agent_reach.connectors.soap.headers import Headers, UsernameToken, credentials_in
from agent_reach.connectors.tolerant import Encoding
from agent_reach.connectors.xml.writing import Unwritable, xml_text
from agent_reach.manifest.checking import ActionCheck, Path
from agent_reach.manifest.models import ActionSpec

if TYPE_CHECKING:
    from agent_reach.connectors.soap.messages import Messages


class SoapAction(ActionSpec):
    refusal_details = {"status": "number", "fault": "string", "detail": None}
    head_rules = ("header", "status")

    encoding: Encoding | None = None
    operation: str
    # Unless it is given, registering takes it from the WSDL.
    input_schema: dict[str, Any] = {"type": "object"}
    soap_headers: Headers = {}

    def check_with(self, check: ActionCheck) -> None:
        check.mapping(("soap_headers",), self.soap_headers, "credentials")

    def unsendable(self, params: dict[str, Any]) -> list[str]:
        pending = list(params.items())
        try:
            while pending:
                name, value = pending.pop()
                if isinstance(value, dict):
                    pending += value.items()
                elif isinstance(value, list):
                    pending += ((name, item) for item in value)
                elif isinstance(value, str):
                    xml_text(value, name)
        except Unwritable as problem:
            return [f"The request cannot be built: {problem}."]
        return []


class SoapManifest(HttpService):
    kind: Literal["soap"]
    encoding: Encoding | None = None
    # The text, or an address relative to `base_url`.
    wsdl: str = Field("?wsdl", min_length=1)
    # Texts by their address, relative to the WSDL's. Registering adds those that it fetched.
    documents: dict[str, str] = {}
    port: str | None = None
    soap_headers: Headers = {}
    ws_security: UsernameToken | None = None
    actions: Sequence[SoapAction] = Field(min_length=1)

    @cached_property
    def messages(self) -> dict[str, "Messages"]:
        """By action. The first use reads the WSDL, which is too slow for the event loop."""
        from agent_reach.connectors.soap.messages import Messages
        from agent_reach.connectors.soap.wsdl import Wsdl

        wsdl = Wsdl(self)
        return {action.name: Messages(action, wsdl) for action in self.actions}

    def headers_of(self, action: SoapAction) -> dict[str, Any]:
        return self.soap_headers | action.soap_headers

    def mistakes(self) -> Iterator[tuple[Path, str]]:
        """A shared header may read what only some actions have, so a name is wrong if none has it."""
        yield from super().mistakes()
        found = []
        for action in self.actions:
            check = ActionCheck(action, {})
            # Until the WSDL is read, an action with no schema of its own allows anything.
            check.mapping(("soap_headers",), self.soap_headers, "credentials")
            found.append((action.soap_headers, {each.path: each.cause for each in check.problems}))
        for path, cause in {path: cause for _, wrong in found for path, cause in wrong.items()}.items():
            if all(path in wrong for own, wrong in found if path[1] not in own):
                yield path, cause

    def credential_names(self) -> list[str]:
        names = credentials_in([self.soap_headers, *(action.soap_headers for action in self.actions)])
        names += [self.ws_security.credential] if self.ws_security else []
        return list(dict.fromkeys(super().credential_names() + names))
