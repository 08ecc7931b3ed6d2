"""What a document says and the manifest does not.

Each kind of object lists the keys that the importer acts on, and those that only explain. Any other key is
reported, so that one from a later version of OpenAPI cannot go unsaid. `Schemas` does the same for schemas.
"""

from agent_reach.importers.openapi.document import METHODS, Document, Json, Operation, mapping, prose

_EXPLAINS = {"summary", "description", "externalDocs", "tags", "deprecated", "example", "examples"}
_USED = {
    "the document": {
        *("openapi", "swagger", "info", "$self", "servers", "host", "basePath", "schemes", "consumes"),
        *("produces", "paths", "components", "definitions", "parameters", "responses", "security"),
        "securityDefinitions",
    },
    "a path": {*METHODS, *map(str.upper, METHODS), "additionalOperations", "servers", "parameters"},
    "an operation": {
        *("operationId", "parameters", "requestBody", "responses", "security", "servers"),
        *("consumes", "produces", "schemes"),
    },
    "a parameter": {
        *("name", "in", "required", "schema", "content", "style", "explode", "allowReserved"),
        "allowEmptyValue",
    },
    "a body": {"required", "content"},
    "a parameter's content": {"schema"},
    "a form": {"schema", "encoding"},
    "a body's content": {"schema"},
    "a body of JSON lines": {"schema", "itemSchema"},
    "an encoding": {"contentType", "style", "explode", "allowReserved"},
    # Links say what a caller may do next, and change neither request nor answer.
    "an answer": {"content", "schema", "headers", "links"},
    "an answer's content": {"schema"},
    "a security scheme": {
        *("type", "name", "in", "scheme", "bearerFormat", "flows", "flow", "authorizationUrl", "tokenUrl"),
        *("scopes", "openIdConnectUrl", "oauth2MetadataUrl"),
    },
}
# Other extensions are for other tools. These hold operations.
_EXTENSIONS = ("x-ms-paths", "x-webhooks")
_ANSWERS_HEADERS = {"link", "location", "x-total-count", "content-type", "content-length", "retry-after"}
_MAX_GROUPS = 30


def account_for(document: Document, kind: str, node: Json) -> None:
    for key, value in node.items():
        is_known = key in _USED[kind] or key in _EXPLAINS or (key.startswith("x-") and key not in _EXTENSIONS)
        if not is_known and value not in (None, {}, []):
            document.leave_out(f"`{key[:60]}` of {kind}")


def account_for_operation(document: Document, operation: Operation) -> None:
    """All but its parameters and its body, which are accounted for where they are used."""
    account_for(document, "a path", operation.path_item)
    account_for(document, "an operation", operation.spec)
    if "$ref" in mapping(operation.spec.get("responses")):
        document.leave_out("`$ref` in place of all the responses")
    for response in document.responses(operation):
        account_for(document, "an answer", response)
        if {*map(str.lower, mapping(response.get("headers")))} - _ANSWERS_HEADERS:
            document.leave_out("an answer's headers, which `header()` in `response` can read")
        for described in mapping(response.get("content")).values():
            account_for(document, "an answer's content", mapping(described))


def leftovers(document: Document) -> list[str]:
    """One line for each thing, however often it was met."""
    lines = []
    for what, places in document.left_out.items():
        first, *others = places
        more = f" and {len(others)} more" if others else ""
        lines.append(f"Not imported: {what}" + (f", as in {first[:200]}{more}." if first else "."))
    if rest := list(document.left_out)[_MAX_GROUPS:]:
        lines[_MAX_GROUPS:] = [prose(f"Not imported, {len(rest)} more: {'; '.join(rest)}", 2000)]
    return lines
