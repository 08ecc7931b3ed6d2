"""How a credential is put into a request."""

import base64
from collections.abc import MutableMapping, Sequence
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Discriminator, Field, StringConstraints, Tag, model_validator

from agent_reach.connectors.http.request import HeaderName, HeaderText
from agent_reach.connectors.http.styles import CONTROL, escaped
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.manifest.expressions import expression
from agent_reach.manifest.models import Name, Part

# At the top level of a body. It must do as the name of an XML element too.
FieldName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_.-]*$")]


class Place(NamedTuple):
    """A part of the request that an entry of `auth` fills."""

    part: Literal["header", "query", "field", "path"]
    name: str
    # What an operator sees there.
    shown: str = REDACTED


class Proof(NamedTuple):
    place: Literal["header", "query", "field"]
    name: str
    text: str
    # Forms of the secret that an upstream could echo and that a search for the secret itself would miss.
    disguises: tuple[str, ...] = ()


class CredentialUse(Part):
    credential: Name
    scope: str | None = None
    # True of an answer that says that the token has expired, where that is no 401.
    expired_when: Annotated[str, expression(head=True)] | None = None

    def places(self) -> list[Place]:
        raise NotImplementedError

    def _header(self, name: str, text: str) -> Proof:
        if CONTROL.search(text):
            raise CredentialError(f"The credential {self.credential} holds a line break; set it again")
        return Proof("header", name, text)


class Bearer(CredentialUse):
    type: Literal["bearer"]

    def places(self) -> list[Place]:
        return [Place("header", "Authorization", f"Bearer {REDACTED}")]

    def proof(self, secret: str) -> Proof:
        return self._header("Authorization", f"Bearer {secret}")


class Basic(CredentialUse):
    type: Literal["basic"]
    username: Annotated[str, StringConstraints(pattern=r"^[^:]*$")] | None = None

    def places(self) -> list[Place]:
        return [Place("header", "Authorization", f"Basic {REDACTED}")]

    def proof(self, secret: str) -> Proof:
        if self.username is None and ":" not in secret:
            raise CredentialError(
                f"The credential {self.credential} must read user:password, unless `auth` has a username"
            )
        pair = secret if self.username is None else f"{self.username}:{secret}"
        token = base64.b64encode(pair.encode()).decode()
        user, _, password = pair.partition(":")
        # Some APIs take their key as the user. Hiding a very short word would garble ordinary results.
        hidden = password if len(password) > 1 else user
        disguises = (token.rstrip("="), hidden) if len(hidden) >= 6 else (token.rstrip("="),)
        return Proof("header", "Authorization", f"Basic {token}", disguises)


class ApiKey(CredentialUse):
    type: Literal["api_key"]
    header: HeaderName | None = None
    query: Annotated[str, StringConstraints(min_length=1)] | None = None
    field: FieldName | None = None
    prefix: HeaderText = ""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if [self.header, self.query, self.field].count(None) != 2:
            raise ValueError(
                "say where the key goes, with one of `header: X-Api-Key`, `query: key` and `field: key`"
            )
        return self

    def places(self) -> list[Place]:
        if self.field:
            return [Place("field", self.field)]
        if self.query:
            return [Place("query", self.query)]
        return [Place("header", str(self.header), self.prefix + REDACTED)]

    def proof(self, secret: str) -> Proof:
        if self.field:
            return Proof("field", self.field, self.prefix + secret)
        if self.query is None:
            return self._header(str(self.header), self.prefix + secret)
        return Proof("query", self.query, escaped(self.prefix + secret))


class PathKey(CredentialUse):
    """The key is the last segment of the path, as in a chat's webhook, unless `followed_by` follows it."""

    type: Literal["path_key"]
    # The rest of the path, where the key is in its middle.
    followed_by: Annotated[str, StringConstraints(pattern=r"^(/[A-Za-z0-9._~%-]*)*$")] = ""

    def places(self) -> list[Place]:
        return [Place("path", "key", REDACTED + self.followed_by)]


Use = TypeVar("Use", bound=CredentialUse)


def _apart(uses: list[Use]) -> list[Use]:
    taken = set()
    for part, name, shown in (place for use in uses for place in use.places()):
        if (part, name.lower()) == ("header", "cookie") and "=" in shown:
            name += " " + shown.partition("=")[0]
        # Many servers read the query and the body's fields as one set of params.
        key = (part, name.lower()) if part == "header" else (part == "path", name)
        if key in taken:
            raise ValueError(f"two entries fill the {part} {name}; give each a place of its own")
        taken.add(key)
    return uses


# What `auth` holds.
OneOrSeveral = Annotated[
    Annotated[Use, Tag("one")]
    | Annotated[list[Use], Field(min_length=1, max_length=16), AfterValidator(_apart), Tag("several")],
    Discriminator(lambda written: "several" if isinstance(written, list) else "one"),
]


def listed(auth: Use | list[Use] | None) -> list[Use]:
    return [] if auth is None else list(auth) if isinstance(auth, list) else [auth]


def put_header(headers: MutableMapping[str, str], name: str, text: str) -> None:
    """A credential's cookies join the request's own, and replace those of the same name."""
    if name.lower() == "cookie" and (others := headers.get(name)):
        taken = {each.partition("=")[0].strip() for each in text.split(";")}
        kept = [each.strip() for each in others.split(";") if each.partition("=")[0].strip() not in taken]
        text = "; ".join([*kept, text])
    headers[name] = text


def places_in(part: str, uses: Sequence[CredentialUse]) -> dict[str, str]:
    """The names that are filled in that part of a request, each with what an operator sees there."""
    return {place.name: place.shown for use in uses for place in use.places() if place.part == part}
