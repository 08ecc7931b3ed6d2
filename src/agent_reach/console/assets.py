"""The stylesheet, the script and the icon. An address holds its file's hash, so browsers keep it for good."""

import hashlib
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response

from agent_reach.console.request import url

_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_CONTENTS = {name: files(__package__).joinpath("static").joinpath(name).read_bytes() for name in _TYPES}
_HASHES = {name: hashlib.sha256(content).hexdigest()[:12] for name, content in _CONTENTS.items()}
_HEADERS = {"Cache-Control": "max-age=31536000, immutable", "X-Content-Type-Options": "nosniff"}


def url_of(name: str) -> str:
    return url("static", name, v=_HASHES[name])


async def serve(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _TYPES:
        return Response(status_code=404)
    return Response(_CONTENTS[name], media_type=_TYPES[name], headers=_HEADERS)
