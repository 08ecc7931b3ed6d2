"""An OAuth scheme as a file for `credential set --file`, with variables for what only the user has."""

import re
from urllib.parse import urljoin

from agent_reach.importers.openapi.document import Document, Json, mapping, prose
from agent_reach.importers.openapi.servers import VARIABLE, origin_of
from agent_reach.importers.writing import comment, yaml_text

_SWAGGER_FLOWS = {"application": "clientCredentials", "accessCode": "authorizationCode"}
# The first that a scheme offers is taken.
_TYPES = {
    "clientCredentials": "oauth2_client_credentials",
    "authorizationCode": "oauth2_user",
    "deviceAuthorization": "oauth2_refresh_token",
    "password": "oauth2_refresh_token",
}


def credential_file(document: Document, scheme: Json, name: str, scopes: list[str], base_url: str) -> str:
    """Empty unless the gateway can get its tokens."""
    flows = mapping(scheme.get("flows"))
    if "flow" in scheme:
        flows = {_SWAGGER_FLOWS.get(str(scheme["flow"]), str(scheme["flow"])): scheme}
    listing = prose(scheme.get("openIdConnectUrl") or scheme.get("oauth2MetadataUrl"), 500)
    chosen = next((each for each in _TYPES if each in flows), "authorizationCode" if listing else None)
    if chosen is None:
        if flows:
            document.leave_out(f"the OAuth flow {min(flows)[:60]}, so set {name} to an access token")
        return ""
    flow, kind = mapping(flows.get(chosen)), _TYPES[chosen]
    stem = re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII).upper()

    def variable(key: str) -> str:
        return f"{key}: '${{{stem}_{key.upper()}}}'\n"

    def address(key: str, written: object) -> str:
        url = prose(written, 500)
        if url and not origin_of(url) and not VARIABLE.search(base_url):
            url = urljoin(base_url.rstrip("/") + "/", url)
        return yaml_text({key: url}) if origin_of(url) else variable(key)

    said = ["Set each variable in the environment, and check the addresses: your client's secret goes there."]
    said += [f"The addresses are listed at {listing}."] if listing else []
    if others := [each[:60] for each in flows if each != chosen]:
        said.append(f"This is for the flow {chosen}. The document also offers {', '.join(others[:5])}.")
    lines = [f"type: {kind}\n"]
    token_url, refresh_url = flow.get("tokenUrl"), flow.get("refreshUrl")
    if kind == "oauth2_user":
        said.append("Each user connects an account. To share one account, use oauth2_refresh_token instead.")
        lines.append(address("authorize_url", flow.get("authorizationUrl")))
        if refresh_url and refresh_url != token_url:
            document.leave_out("`refreshUrl` of an OAuth flow, as tokens are renewed at `token_url`")
    elif kind == "oauth2_refresh_token":
        start = prose(flow.get("deviceAuthorizationUrl") or token_url, 500)
        said.append(f"Sign in once at {start}, by the flow {chosen}, for the first refresh token.")
        said.append("Remove client_secret if your client has none.")
        lines.append(variable("refresh_token"))
        token_url = refresh_url or token_url
    lines += [address("token_url", token_url), variable("client_id"), variable("client_secret")]
    lines += [yaml_text({"scope": " ".join(scopes)})] if scopes else []
    return "".join([*map(comment, said), *lines])
