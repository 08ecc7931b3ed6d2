"""From a Python file to its manifests, by importing it in a child that is then thrown away."""

import asyncio

import msgspec

from agent_reach.connectors.base import InvalidConnector
from agent_reach.connectors.documents import Path
from agent_reach.connectors.loading import check_manifest, validated
from agent_reach.connectors.manifest import Manifest
from agent_reach.connectors.sandbox import frames
from agent_reach.connectors.sandbox.link import Link
from agent_reach.connectors.sandbox.manifest import PythonManifest
from agent_reach.connectors.sandbox.output import Output
from agent_reach.protocol import jsonio

IMPORT_LIMIT = 10.0
MAX_SOURCE = 1024 * 1024


async def describe_file(source: str, filename: str) -> list[Manifest]:
    """One checked manifest for each connector class. Raises `InvalidConnector`."""
    try:
        size = len(source.encode())
    except UnicodeError:
        raise InvalidConnector(f"{filename}:1: the file is not UTF-8; save it as UTF-8") from None
    if size > MAX_SOURCE:
        raise InvalidConnector(f"{filename}:1: the file is larger than 1 MiB; move code into a package")
    classes, problems = await _import_in_child(source, filename)
    manifests: dict[str, Manifest] = {}
    for described in classes:
        try:
            manifest = _manifest(described, source, filename)
        except InvalidConnector as error:
            problems += (line.replace("actions[0]", described.class_name, 1) for line in error.problems)
            continue
        if manifests.setdefault(manifest.name, manifest) is not manifest:
            problems.append(
                f"{filename}:{described.line}: {described.class_name}: another class is also named "
                f"{manifest.name}; give each its own `name`"
            )
    if problems:
        raise InvalidConnector(*dict.fromkeys(problems))
    return list(manifests.values())


async def _import_in_child(source: str, filename: str) -> tuple[list[frames.Described], list[str]]:
    settled = asyncio.Event()
    link = Link(frames.Load(source, filename, None, IMPORT_LIMIT), Output(file=filename), settled.set)
    try:
        await settled.wait()
    finally:
        link.kill()
        await asyncio.wait([link.task])
    if link.loaded is None:
        raise InvalidConnector(
            f"{filename}:1: the process that imported the file {link.ending}; "
            "move all but definitions into `execute`"
        )
    head, body = link.loaded
    try:
        return msgspec.convert(jsonio.loads(body or b"[]"), list[frames.Described]), head.problems
    except (jsonio.JsonError, msgspec.ValidationError) as error:
        raise InvalidConnector(f"{filename}:1: a class's attributes cannot be read: {error}") from None


def _manifest(described: frames.Described, source: str, filename: str) -> Manifest:
    def locate(path: Path) -> str:
        lines = (described.lines[step] for step in path if isinstance(step, str) and step in described.lines)
        return f"{filename}:{next(lines, described.line)}"

    action = dict(described.contract)
    document = {
        "kind": "python",
        "name": action.get("name"),
        "version": action.pop("version", None),
        "source": source,
        "filename": filename,
        "class_name": described.class_name,
        "actions": [action],
    }
    manifest = validated(PythonManifest, document, locate)
    check_manifest(manifest, locate)
    return manifest
