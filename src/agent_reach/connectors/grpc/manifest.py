"""What a manifest of kind `grpc` adds to the common keys."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator
from yarl import URL

from agent_reach.connectors.grpc.descriptors import TOO_LARGE, Descriptors, Method, is_oversized
from agent_reach.connectors.http.auth import ApiKey, Basic, Bearer, OneOrSeveral, listed
from agent_reach.connectors.http.request import PlainHeaderName
from agent_reach.connectors.network import NetworkManifest
from agent_reach.manifest.models import ActionSpec, HealthCheck
from agent_reach.net.policy import Endpoint


def _usable_key(name: str) -> str:
    if not re.fullmatch(r"(?!grpc-|traceparent$)[a-z0-9_.-]+(?<!-bin)", name.lower()):
        raise ValueError(f"{name} cannot be set as gRPC metadata; choose another name")
    return name


class GrpcHealthCheck(HealthCheck):
    service: str = ""


class GrpcAction(ActionSpec):
    refusal_details = {"grpc_status": "string"}

    method: str
    # Filled in from the request message at registration.
    input_schema: dict[str, Any] = {"type": "object"}
    max_messages: int = Field(100, ge=1, le=10_000)
    # Not UNAVAILABLE: a connection that breaks after a write has that status too.
    no_effect: list[Literal["RESOURCE_EXHAUSTED"]] = []  # type: ignore[assignment]

    @field_validator("method")
    @classmethod
    def _full_name(cls, method: str) -> str:
        if not (parts := re.fullmatch(r"/?([\w.]+)[/.](\w+)", method.strip())):
            raise ValueError("must be a method's full name, such as shop.v1.Orders/GetOrder")
        return "/".join(parts.groups())


class GrpcManifest(NetworkManifest):
    kind: Literal["grpc"]
    url: str
    descriptors: str | None = Field(None, repr=False)
    metadata: dict[
        Annotated[PlainHeaderName, AfterValidator(_usable_key)],
        Annotated[str, StringConstraints(pattern=r"^[ -~]*$")],
    ] = {}
    auth: OneOrSeveral[Annotated[Bearer | Basic | ApiKey, Field(discriminator="type")]] | None = None
    health_check: GrpcHealthCheck | None = None
    actions: Sequence[GrpcAction] = Field(min_length=1)

    @field_validator("url")
    @classmethod
    def _usable_url(cls, text: str) -> str:
        if not re.fullmatch(r"grpcs?://[^\s/@?#]+:\d+/?", text.strip()) or not URL(text.strip()).raw_host:
            raise ValueError("must be grpcs://host:port, or grpc://host:port for a server without TLS")
        return text.strip()

    @model_validator(mode="after")
    def _enforceable(self) -> Self:
        if self.egress.uses_proxy:
            raise ValueError("a grpc connector cannot go through a proxy; remove it from `egress`")
        if (self.egress.ca or self.egress.client_certificate) and not self.endpoints()[0].tls:
            raise ValueError("`egress` has certificates but the url has no TLS; write grpcs://")
        if any(use.expired_when for use in listed(self.auth)):
            raise ValueError("gRPC says UNAUTHENTICATED for a token that has expired; remove `expired_when`")
        for key in (use for use in listed(self.auth) if isinstance(use, ApiKey)):
            if key.header is None:
                raise ValueError(
                    "gRPC has no query or field for a key; name the key's metadata with `header: x-api-key`"
                )
            _usable_key(key.header)
        for action in self.actions if self.methods else ():
            if "max_messages" in action.model_fields_set and not self.methods[action.name].streams:
                raise ValueError(f"{action.method} answers with one message; remove `max_messages`")
        return self

    @classmethod
    def oversized(cls, document: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
        if isinstance(descriptors := document.get("descriptors"), str) and is_oversized(descriptors):
            yield ("descriptors",), TOO_LARGE

    @cached_property
    def methods(self) -> dict[str, Method]:
        """By action. Empty until there are descriptors."""
        if self.descriptors is None:
            return {}
        described = Descriptors(self.descriptors)
        return {action.name: described.method(action.method) for action in self.actions}

    def endpoints(self) -> list[Endpoint]:
        url = URL(self.url)
        return [Endpoint(url.scheme, url.raw_host or "", url.port or 0, url.scheme == "grpcs")]

    def kept_credentials(self) -> list[str]:
        return NetworkManifest.credential_names(self)

    def credential_names(self) -> list[str]:
        return super().credential_names() + [use.credential for use in listed(self.auth)]
