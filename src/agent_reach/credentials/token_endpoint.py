"""A vendor's own exchange of a secret for a token, or a login that sets a cookie."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlencode

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from yarl import URL

from agent_reach.credentials.cached import trimmed
from agent_reach.credentials.exchanged import ExchangeConfig
from agent_reach.credentials.providers import ProviderConfig, ProviderUrl, Secret, Text
from agent_reach.credentials.token_requests import FORM, TokenAnswer, TokenAsker, quoted, usable_for
from agent_reach.manifest.expressions import ExpressionError, evaluate, expression
from agent_reach.manifest.interpreter import answer_head
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol import jsonio

_SECRET = "{secret}"
# Only these are quoted from an answer: under any other key may be the token that `token` missed.
_SAID = ("errcode", "code", "error", "errmsg", "msg", "message", "error_description")
# Hiding a shorter value of a cookie would garble ordinary results.
_TELLING = 8
_FRAMING = ("content-length", "transfer-encoding", "connection")

_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]
_Expression = Annotated[Text, expression(head=True)]


class TokenRequest(BaseModel):
    model_config = ProviderConfig.model_config | ConfigDict(serialize_by_alias=True)

    # By default a POST if it has a body, and else a GET.
    method: Literal["GET", "POST", "PUT"] | None = None
    url: Text
    query: dict[str, str] = {}
    headers: dict[_Name, str] = {}
    json_body: dict[str, Any] | None = Field(None, alias="json")
    form: dict[str, str] | None = None

    @field_validator("url")
    @classmethod
    def _is_callable(cls, url: str) -> str:
        try:
            origins = {URL(url.replace(_SECRET, each)).origin() for each in "12"}
            TypeAdapter(ProviderUrl).validate_python(url.replace(_SECRET, "1"))
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        except ValueError:
            raise ValueError("must be a full address, such as https://crm.example.com/login") from None
        if len(origins) > 1:
            raise ValueError("{secret} may stand in its path or query, but not in its host")
        return url

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.json_body is not None and self.form is not None:
            raise ValueError("give `json` or `form`, not both")
        if not all(map(str.isprintable, self.headers.values())):
            raise ValueError("each header must be one line")
        if framing := [name for name in self.headers if name.lower() in _FRAMING]:
            raise ValueError(f"take {framing[0]} out of `headers`; the gateway sets it")
        if self.filled("1") == self.filled("2"):
            raise ValueError("write {secret} where the secret goes, in quotes")
        return self

    def filled(self, secret: str) -> tuple[str, URL, dict[str, str], bytes | None]:
        """Its method, address, headers and body. The secret is escaped as each place needs."""
        address = URL(self.url.replace(_SECRET, quote(secret, safe=""))).with_fragment(None)
        if self.query:
            added = urlencode(_with(self.query, secret), quote_via=quote)
            address = URL(f"{address}{'&' if address.raw_query_string else '?'}{added}", encoded=True)
        headers, body = {}, None
        if self.json_body is not None:
            headers["Content-Type"], body = "application/json", jsonio.dumps(_with(self.json_body, secret))
        elif self.form is not None:
            headers["Content-Type"], body = FORM, urlencode(_with(self.form, secret)).encode()
        headers |= {name.title(): text for name, text in _with(self.headers, secret).items()}
        return self.method or ("GET" if body is None else "POST"), address, headers, body


class TokenEndpointConfig(TokenAsker, ExchangeConfig):
    type: Literal["token_endpoint"]
    request: TokenRequest
    secret: Secret
    token: _Expression | None = None
    # In place of `token`. The value is then what a `Cookie` header takes.
    cookies: list[_Name] = Field([], max_length=4)
    expires_in: _Expression | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.token) == bool(self.cookies):
            raise ValueError("say where the token is, with either `token: access_token` or `cookies: [sid]`")
        if not self.secret.isprintable() and any(_SECRET in text for text in self.request.headers.values()):
            raise ValueError("a secret that goes in a header must be one line")
        return self

    def secrets(self) -> list[str]:
        return [*super().secrets(), self.secret]

    def parts_of(self, token: str) -> list[str]:
        values = (pair.partition("=")[2].strip('"') for pair in token.split("; ") if self.cookies)
        return [value for value in values if len(value) >= _TELLING]

    async def exchange(self, off_limits: OffLimits) -> tuple[str, float]:
        answer = await self.send(off_limits, *self.request.filled(self.secret), self.timeout)
        token = _value(self.token, answer) if self.token else _cookie_header(self.cookies, answer)
        token = trimmed(str(token)) if type(token) in (str, int) else ""
        # A login often answers with a redirect.
        if answer.status < 400 and token and token.isprintable():
            return token, usable_for(self.expires_in and _value(self.expires_in, answer))
        fields, secrets = answer.fields, [*self.secrets(), token, *self.parts_of(token)]
        said = [f"{key}: {fields[key]}" for key in _SAID if type(fields.get(key)) in (str, int)]
        lack = f"nothing at `{self.token}`" if self.token else f"it must set {', '.join(self.cookies)}"
        cause = quoted(", ".join(said), [each for each in secrets if each]) or lack
        raise answer.refusal(cause, f"check `request`, `secret` and `{'token' if self.token else 'cookies'}`")


def _with(value: Any, secret: str) -> Any:
    if isinstance(value, dict):
        return {key: _with(each, secret) for key, each in value.items()}
    if isinstance(value, list):
        return [_with(each, secret) for each in value]
    return value.replace(_SECRET, secret) if isinstance(value, str) else value


def _value(source: str, answer: TokenAnswer) -> Any:
    before = answer_head.set((answer.status, answer.headers))
    try:
        found = evaluate(source, answer.data)
        return evaluate(source, answer.fields) if found is None else found
    except ExpressionError:
        return None
    finally:
        answer_head.reset(before)


def _cookie_header(names: list[str], answer: TokenAnswer) -> str | None:
    pairs = (line.partition(";")[0].partition("=") for line in answer.headers.getall("Set-Cookie", []))
    cookies = {name.strip(): value.strip() for name, _, value in pairs}
    if not all(cookies.get(name, "").strip('"') for name in names):
        return None
    return "; ".join(f"{name}={cookies[name]}" for name in names)
