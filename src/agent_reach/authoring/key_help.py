"""What editors and the reference say about each key. A class's texts hold for its subclasses too."""

from collections.abc import Iterable

HELP = {
    "Policy": {
        "timeout": "Seconds for all attempts together. Default: 30 for a read, else `async_timeout`.",
        "attempt_timeout": (
            "Seconds for one attempt. Default: two thirds of the time left, or all of it for the last."
        ),
        "async_timeout": (
            "Replaces `timeout` in `async` mode, and bounds the wait for a deferred job. Default: 600."
        ),
        "retry": (
            "Attempts after the first, where the effect and the retry budget allow them. Default: {max: 1}."
        ),
        "max_response_bytes": "A larger result is cut, and kept whole as a file. Default: 32768.",
        "duplicate_window": (
            "Seconds after a success in which an identical write is refused, if it has no key or comes "
            "from a model. Default: 60."
        ),
    },
    "Retry": {
        "max": "How many attempts may follow the first, from 0 to 10.",
    },
    "Manifest": {
        "kind": "How the system is reached. It decides which other keys there are.",
        "name": "The connector's name: letters, digits, `_`, `.` and `-`.",
        "version": "Three numbers, such as 1.0.0 or 2.1.0-beta. A registered version never changes.",
        "description": "For operators. Models do not see it.",
        "health_check": "Asks the system at intervals whether it is well.",
        "breaker": "Refuses calls for a while after repeated failures. `false` turns it off.",
        "actions": "What agents can do with this system.",
        "egress": "How connections are made: pools, addresses, proxies and TLS.",
        "auth": "The credential to send, and how.",
        "base_url": "The system's address, such as https://crm.example.com/api.",
        "url": "The system's address, with no user or password.",
        "headers": "Fixed headers for every request. A secret belongs in `auth`.",
        "encoding": (
            "The system's charset, such as gb18030, where it is not UTF-8. It overrules an answer's label."
        ),
        "files": "The only folders that the program may use, besides the system's own.",
        "cwd": "The program's working folder. Default: an empty one.",
        "env": "Variables with fixed values, for the program.",
        "refusals": "The system's own errors that mean that nothing was changed.",
        "tls": "Whether and how the connection is encrypted.",
    },
    "ActionSpec": {
        "name": (
            "What agents call, such as order.refund. It is unique in a tenant, and has up to 128 "
            "characters in any script, with no white space and no `__`."
        ),
        "description": "What a model reads to choose the action.",
        "input_schema": (
            "JSON Schema of the params, which are an object. A `$ref` must point inside the schema."
        ),
        "output_schema": (
            "JSON Schema of the result. Where it lists properties, others are dropped unless "
            "`additionalProperties` allows them."
        ),
        "capability_tags": "Labels, such as customer-data.query.",
        "required_scopes": "An app needs all of them. Default: the action's name.",
        "effect": (
            "A read changes nothing. An idempotent action is safe to repeat. A write is not. Default: by "
            "kind."
        ),
        "idempotency_window": (
            "For how many seconds the system knows an idempotent call's repeat. After nine tenths of that, a "
            "call in doubt stays unknown and is not sent again. Default: a day with `idempotency_header` or "
            "`idempotency_param`, and else no limit."
        ),
        "no_effect": (
            "Statuses with which this system certainly did nothing, such as [503]. A write is retried "
            "after them."
        ),
        "aliases": (
            "Other names for a param, as in {customer_id: [cid]}. `customerId` and `CustomerID` need none."
        ),
        "bind": (
            "Params that the gateway sets and a model never sees, each an expression over `caller` and "
            "`params`. They need not be in `input_schema`. A null refuses the call."
        ),
        "response": "How to read what the system answers.",
        "deferred": "For a system that answers at once and finishes later.",
        "reconcile": "How to ask the system whether a write with a lost reply took effect.",
        "compensate": "How to undo this write.",
        "undone_by": (
            "Actions that undo this write. Once one succeeds with equal shared params, the write may be "
            "made again inside `duplicate_window`."
        ),
        "settled_by": (
            "Who may say how a write ended whose outcome is unknown. With `caller`, its proven user may "
            "do so as well as an operator."
        ),
        "min_interval": "The fewest seconds between two calls.",
        "cache_ttl": "Seconds for which a read's result answers identical calls.",
        "fallback": "What answers when the action fails and certainly did nothing.",
        "approval": "Holds a call until people allow it.",
        "examples": "Calls with what they should send and give, for `connector test`.",
        "encoding": "The charset of this action, in place of the connector's.",
        "refusals": "The errors that mean that nothing was changed, in place of the connector's.",
        "title": "What MCP clients show as its name.",
    },
    "ResponseRules": {
        "select": "An expression over the answer that gives the result.",
        "error_when": "An expression over a successful answer that makes it a business error.",
        "error_message": "An expression that gives that error's message.",
        "success_when": "An expression that makes a 207 or a redirect a success.",
        "unknown_when": (
            "An expression over an error after which a write may be done all the same. It sees the answers "
            "that `error_when` sees, and for `http` a 4xx too."
        ),
        "file": "`true`: the answer is a file. Or the paths of base64 fields that become files.",
        "next": "An expression that gives the next page's params or address. Default: the Link header.",
        "total": "An expression that gives the count of all items. Default: the X-Total-Count header.",
    },
    "Reconcile": {
        "action": "The probe: a read, in this file or this tenant, that looks for the write.",
        "params": (
            "An expression that gives the probe's params, over the write's `params`, its recorded `data`, "
            "`caller` and `task.id`."
        ),
        "applied": (
            "An expression that is true if the write took effect and false if not, over the write's "
            "`params`, `task.id`, and the probe's `data` and `error`. A probe's business error, such as a "
            "404, counts only if this names `error`."
        ),
        "result": (
            "An expression over the same, which stands for the write's lost result. Default: the probe's "
            "data if the write has an `output_schema`, else null."
        ),
        "settle_after": 'Seconds that a request can be on its way, before "not there" counts.',
        "on_mismatch": (
            "What to do when the system and the ledger disagree. `retry` is only for an idempotent action."
        ),
    },
    "Compensate": {
        "action": "The action, in this file or this tenant, that undoes the write.",
        "params": (
            "An expression that gives its params, over the write's `params`, `caller`, `task.id` and "
            "`data`, which is the result that the probe or a workflow's step gave."
        ),
    },
    "Deferred": {
        "param": (
            "The param in which the system is sent the address to report to. Leave it out of "
            "`input_schema`. Give this, `poll` or both."
        ),
        "when": (
            "An expression over a successful answer that is true while the job runs. If it is false, the "
            "answer is the result. Default: always true."
        ),
        "poll": "How to ask about the job.",
    },
    "Poll": {
        "action": (
            "The read, in this file or this tenant, that asks about the job. It cannot be deferred or a "
            "workflow."
        ),
        "params": (
            "An expression that gives the poll's params, or the address to ask. It sees the first answer, "
            "before `select`, as `job`, with its `header()` and `status()`, and the call's `params`, "
            "`caller` and `task.id`."
        ),
        "done": (
            "An expression that is true once the job has ended. It sees the poll's `data`, `header()` and "
            "`status()`, and `job`, `params` and `task.id`."
        ),
        "failed": (
            "An expression over the same that is true if the job ended and changed nothing. It outranks "
            "`done`."
        ),
        "result": "An expression over the same that gives the action's result. Default: the poll's `data`.",
        "interval": "The fewest seconds between two polls, from 0.1.",
    },
    "Fallback": {
        "action": "Another action that answers.",
        "params": "An expression that gives its params, over `params` and `caller`.",
        "data": "A fixed result, in place of `action`.",
    },
    "Approval": {
        "when": "An expression over `params` and `caller`. Only if it is false is nobody asked.",
        "expires_after": "Seconds for which a held call waits.",
        "approvers": "Each is group:NAME, an email address or `caller`. Default: the operators.",
        "idp": "The identity provider whose groups and emails those are.",
        "count": "How many people must approve.",
        "notify": "An action that tells people of the held call.",
    },
    "Notify": {
        "action": "The action that sends the notice.",
        "params": "An expression that gives its params, over `approval` and `params`.",
    },
    "Breaker": {
        "failures": "After how many failures calls are refused.",
        "cooldown": "Seconds until the system is tried again.",
    },
    "HealthCheck": {
        "interval": "Seconds between checks.",
        "timeout": "Seconds that a check may take.",
        "path": "A GET below `base_url` that must be answered with a 2xx.",
        "service": "The name to ask grpc.health.v1 about.",
    },
    "Example": {
        "name": "What the report calls it.",
        "params": "As an agent sends them.",
        "caller": "Who calls, as `bind` sees them.",
        "request": "What must be sent. Only what is written is compared.",
        "answer": "What the system answers: a body, or {status, headers, body}.",
        "status": "The reply's status. Default: success, unless there is an `error`.",
        "data": "The reply's data, as a whole.",
        "error": "The reply's error. Only what is written is compared.",
        "meta": "Keys of the reply's meta, such as {next: {page: 2}}.",
    },
    "ExpectedRequest": {
        "url": "The whole address, or from `/` on the part below `base_url`.",
        "headers": "Only these are compared. Null means that one is not sent.",
        "body": "It must be equal as a whole.",
        "method": "The request's method, such as POST.",
    },
    "Egress": {
        "idle_timeout": "Seconds after which an idle connection is closed.",
        "max_age": "Seconds after which a connection takes no new call.",
        "connect_timeout": "Seconds for each lookup, and for each address with its TLS handshake.",
        "addresses": "IP addresses to use in place of DNS.",
        "proxy": "An HTTP proxy for all calls, such as http://proxy:3128.",
        "backups": "Other ways, in order. Each is a host, a host:port or a proxy.",
        "ca": "Authorities in PEM, trusted in place of the machine's.",
        "client_certificate": "A credential that holds a certificate chain and its key.",
        "proxy_credential": (
            "The credential that holds user:password, for `proxy` and the proxies among `backups`."
        ),
    },
    "Part": {
        "credential": "The name of a credential of the tenant, never the secret itself.",
        "scope": "Which of the credential's scopes to ask for.",
        "username": "With it, the credential holds only the password. Else it reads user:password.",
        "expired_when": "An expression over an answer that means that the token has run out.",
        "type": "How the credential is sent.",
    },
    "ApiKey": {
        "header": "The header that carries the key.",
        "query": "The query param that carries the key.",
        "prefix": "Text before the key.",
        "field": "The field that carries the key, at the top level of a form, a JSON object or an XML body.",
    },
    "TemplateSignature": {
        "message": "The template of what is signed.",
        "headers": "Headers, each with a template such as {signature}.",
        "query": "Query params, each with a template such as {signature}.",
        "app_key": "The public key. Without it, the credential reads key:secret if a template has {app_key}.",
        "algorithm": "The hash function.",
        "encoding": "How the signature is written.",
        "fields": "Top-level fields of the body, each with a template such as {signature}.",
    },
    "HttpAction": {
        "request": "How the params become a request.",
        "idempotency_param": (
            "As `idempotency_header`, for a key in the body or the query. It names a param that the gateway "
            "fills and no caller can, so leave it out of `input_schema`. It is sent or mapped like any other."
        ),
        "idempotency_header": (
            "A header that carries the task's id, the same on every attempt. Set it only if the system "
            "honours it, because the action becomes idempotent and is retried."
        ),
    },
    "HttpRequest": {
        "method": "GET, HEAD and QUERY are reads. The others are writes, unless `effect` says otherwise.",
        "path": (
            "Added to `base_url`, as in /orders/{id}. `{name+}` stands for a param of several segments, "
            "such as a/b.txt. It may end in a constant query, such as ?v=2."
        ),
        "query": "Query params, each an expression such as params.page.",
        "headers": "Headers, each an expression such as params.language.",
        "json": "A JSON body, whose strings are expressions over `params`.",
        "xml": "An XML body, whose strings are expressions over `params`.",
        "form": "A URL-encoded form. Each field is an expression.",
        "multipart": "A multipart form, which may hold files.",
        "raw": "An expression that gives the whole body.",
        "content_type": "The type of a `json`, `xml`, `form` or `raw` body, if it is not the usual one.",
        "omit": "Params that are not sent.",
        "path_styles": "How a list or an object is written in the path, as in {ids: pipe}.",
        "querystring": (
            "In place of `query`: one expression whose text is the whole query. {from: params.q, style: "
            "json} sends JSON."
        ),
        "cookies": "Cookies, each an expression over `params`.",
        "optional_body": "Sends no body at all when no param fills the JSON object or the form.",
    },
    "Value": {
        "from": "An expression over `params`.",
        "style": "How a list or an object is written.",
        "base64": (
            "The value is a file's reference or base64, and its bytes are sent. A part may have a list of "
            "them, and each is then a file, by default under its own name."
        ),
        "reserved": "Marks such as `/` and `:`, and existing escapes, are not percent-encoded.",
    },
    "GraphqlAction": {
        "document": "One query or mutation. The params are its variables.",
    },
    "SoapManifest": {
        "wsdl": "Its text, as in ${file:erp.wsdl}, or its address relative to `base_url`.",
        "documents": "What the WSDL imports, by the address that it gives.",
        "port": "The WSDL's port. Default: the first SOAP port.",
        "soap_headers": "Header elements for every action.",
        "ws_security": "Sends a username token and a timestamp.",
    },
    "SoapAction": {
        "operation": "The WSDL's operation.",
        "soap_headers": "Header elements for this action.",
    },
    "GrpcManifest": {
        "descriptors": "A descriptor set, as in ${base64:api.pb}. Default: the server's reflection.",
        "metadata": "Fixed metadata for every call.",
    },
    "GrpcAction": {
        "method": "As in shop.v1.Orders/GetOrder.",
        "max_messages": "How many messages of a stream are kept.",
    },
    "SqlManifest": {
        "gateway_server": "The database is on the server that holds the gateway's own.",
    },
    "SqlAction": {
        "statement": "One SQL statement, with params as in :id.",
        "max_rows": "How many rows are kept.",
    },
    "SmtpManifest": {
        "host": "The mail server.",
        "port": "The mail server's port. Default: 587, 465 or 25, following `tls`.",
        "from": "The sender.",
    },
    "SmtpAction": {
        "message": "The mail's fields, each an expression. Default: the params of the same names.",
        "attachment_origins": "The origins from which an attachment may be fetched by its URL.",
    },
    "AmqpAction": {
        "publish": "The message, and where it goes.",
    },
    "Publish": {
        "exchange": "Without it, the routing key is the name of a queue.",
        "routing_key": "An expression over `params`. Fixed text is quoted twice: \"'orders'\".",
        "headers": "Headers, each an expression over `params`.",
        "body": "An expression over `params`. Default: all of them.",
        "content_type": "The message's type.",
        "delayed": (
            "Whether the exchange holds back a message that has `x-delay`. Default: the broker is asked."
        ),
    },
    "CommandManifest": {
        "credentials": "Variables that each hold the named credential.",
        "max_processes": "How many run at once in each worker process.",
    },
    "CommandAction": {
        "run": "The program and its arguments, with params in braces. No shell reads it.",
        "stdin": "An expression that gives the program's input.",
        "stdout": "Whether its output is text or JSON.",
        "filename": "An expression that names the output, where that is a file.",
        "exit_codes": "Which codes mean success, a refusal, or that nothing was done.",
    },
    "McpManifest": {
        "command": "The server's program and its arguments, in place of `base_url`.",
        "secret_env": "Variables that hold credentials, as in {API_TOKEN: {credential: crm}}.",
        "state": "Who shares a session or a program.",
        "tools": "The tools to offer, by name or by a pattern such as get_*. Default: all.",
        "hidden_tools": "Names or patterns of tools that are not offered.",
        "overrides": "By a tool's name or a pattern, any keys of an action.",
        "resources": "Which resources MCP clients get: true, false or patterns.",
        "prompts": "Which prompts MCP clients get: true, false or patterns.",
        "pin_as": "Whose account lists the tools, where each user signs in.",
        "instructions": "What MCP clients are told about the server. Default: its own words.",
        "actions": "Registration fills this in. Write `tools` and `overrides` instead.",
        "transport": "How a server at `base_url` is spoken to. Registration finds it out.",
        "state_timeout": "Seconds with no call, after which a caller's session or program is ended.",
        "max_sessions": "How many sessions one app may have with a server over streamable HTTP.",
        "elicitation": (
            "Tells the server that it may ask questions. Registration turns it on, unless the manifest "
            "sets it or already has its `actions`."
        ),
        "unused_tools": "Registration fills this in, with the server's tools that are not offered.",
        "features": "Registration fills this in, from `resources` and `prompts`.",
    },
    "Workflow": {
        "steps": "The calls that it makes.",
        "output": "An expression over `steps` and `params` that gives the result.",
        "scopes": "With `own`, an app needs only the workflow's scopes, not its steps'.",
        "lends": "Registration fills this in, whatever the file says, for a workflow with `scopes: own`.",
    },
    "Step": {
        "id": "Later steps read its result as steps.ID.",
        "action": "What the step calls.",
        "require": "In place of `action`: a condition without which the run ends.",
        "message": "What the caller is told when `require` is not met.",
        "params": "An expression that gives the step's params.",
        "needs": "The steps to wait for. Default: the one before.",
        "when": "The step is skipped if this is false, null or empty.",
        "for_each": "An expression that gives a list. The step runs for each `item`.",
        "max_items": "A longer list fails the run.",
    },
    "PolicyDocument": {
        "locked": "Only an admin may change this policy.",
        "rules": "Which calls are denied, or held for a person.",
        "trusted": "Results whose values count as known, for `unless_known`.",
        "redact": "What a model is never shown of results.",
    },
    "Rule": {
        "name": "Names the rule in refusals, in traces and to approvers.",
        "actions": "The actions that it is for. `*` matches any text.",
        "apps": "Only calls of these apps.",
        "groups": "Only calls of users in these groups, and calls with no proven user.",
        "effects": "Only actions with one of these effects.",
        "lookup": "A read whose result the rule sees as `lookup`.",
        "when": "A condition over `params`, `caller` and `lookup`.",
        "total": "Only a call that would take a sum past its limit.",
        "after": "Only once the session has called one of these actions.",
        "unless_known": "Only if this expression gives a value that the session does not know.",
        "known": "Values that always count as known.",
        "then": "`deny`, or `approve` to hold the call for a person.",
        "message": "The reason, for the model and for approvers.",
        "approvers": "Each is group:NAME, an email address or `caller`. Default: the operators.",
        "idp": "The identity provider whose groups and emails those are.",
        "count": "How many people must approve.",
        "notify": "An action that tells people of the held call.",
        "expires_after": "Seconds for which a held call waits.",
    },
    "Lookup": {
        "action": "The read to make.",
        "params": "An expression that gives its params, over `params` and `caller`.",
    },
    "Total": {
        "of": "An expression that gives the call's amount.",
        "per": "An expression that gives what has a sum of its own, such as caller.user_id.",
        "max": "The most that a sum may reach.",
        "window": "Seconds for which a write counts.",
    },
    "Trusted": {
        "actions": "Whose results are trusted. `*` matches any text.",
        "fields": "The names of the fields, at any depth.",
    },
    "Redaction": {
        "actions": "Whose results are redacted. `*` matches any text.",
        "kinds": "Kinds of personal data to find in any text.",
        "fields": "The names of fields to hide.",
        "patterns": "Regular expressions whose matches are hidden.",
    },
    "AwsSigV4": {
        "region": "The AWS region, such as eu-west-1.",
        "service": "The service's name in a signature, such as s3.",
    },
    "PathKey": {
        "followed_by": "The rest of the path after the key, such as /mcp.",
    },
    "UsernameToken": {
        "digest": "Sends a digest in place of the password.",
    },
    "ExampleCaller": {
        "tenant": "What `caller.tenant` gives.",
        "app": "What `caller.app` gives.",
        "user_id": "What `caller.user_id` gives.",
        "session_id": "What `caller.session_id` gives.",
        "agent_id": "What `caller.agent_id` gives.",
        "user": "The proven user, as `caller.user` gives them.",
    },
    "ExampleUser": {
        "id": "The user's id.",
        "email": "The user's email address.",
        "name": "The user's name.",
        "groups": "The groups that the user is in.",
    },
    "ExpectedError": {
        "code": "The error's code, such as upstream_rejected.",
        "message": "The error's message.",
        "retryable": "Whether the reply says that the call may be repeated.",
        "retry_after": "The seconds that the reply says to wait.",
        "details": "The error's details.",
    },
    "ExitCodes": {
        "success": "Codes with which the program did its work.",
        "business": "Codes with which it refused the input, and changed nothing.",
        "not_done": "Codes with which it failed before it changed anything, so that it may be run again.",
    },
    "Fields": {
        "from": "An expression that gives the sender.",
        "to": "An expression that gives the recipients.",
        "cc": "An expression that gives those who get a copy.",
        "bcc": "An expression that gives those who get a blind copy.",
        "reply_to": "An expression that gives the address for replies.",
        "subject": "An expression that gives the subject.",
        "text": "An expression that gives the body as plain text.",
        "html": "An expression that gives the body as HTML.",
        "attachments": "An expression that gives the attachments.",
    },
    "Files": {
        "read": "Folders that the program may read.",
        "write": "Folders that the program may read and change.",
    },
    "FormPart": {
        "filename": (
            "An expression that makes the part a file. Lists of contents and names give several files."
        ),
        "content_type": "The part's type. Default: a file's own, or else guessed from its name.",
    },
    "RawBody": {
        "lines": "Sends a list as JSON Lines.",
    },
    "McpAction": {
        "tool": "The tool's name on the server.",
        "pin": "A digest of the tool as the server described it at registration.",
        "mirrored": "The path of the param that each Mcp-Param header repeats.",
        "hint": "The server's annotation on which `effect` or `duplicate_window` rests.",
        "annotations": "The annotations that MCP clients are shown. The gateway does not go by them.",
        "own_schema": "Whether `output_schema` is an operator's, and not the server's.",
        "as_task": "The server runs this tool only as a task.",
        "asks": "The server offers this tool only to a client that can answer questions.",
    },
    "McpFeature": {
        "prompt": "The prompt, as the server described it at registration.",
        "templates": "The server's resource templates, by their `uriTemplate`.",
        "uris": "Patterns of the URIs that may be read, or embedded in the prompt. Default: all.",
        "completes": "Whether the server completes its arguments.",
    },
    "PinningUser": {
        "app": "The app through which the user connected their account.",
        "user": "The user, as that app names them.",
    },
}


def help_for(owners: Iterable[str], key: str) -> str | None:
    """`owners` are the names of a model and of its bases, nearest first."""
    return next((HELP[owner][key] for owner in owners if key in HELP.get(owner, ())), None)
