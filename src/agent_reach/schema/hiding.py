"""An input schema without the params that the gateway sets."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from agent_reach.schema.references import BRANCHES, Resolver, with_refs
from agent_reach.schema.view import Schema


def without_params(schema: Schema, hidden: Collection[str]) -> Schema:
    uses = Counter[str]()

    def count(ref: str) -> str:
        uses[ref] += 1
        return ref

    visible: Schema = with_refs(schema, count)
    resolver = Resolver(visible)
    queue: list[Any] = [visible]
    followed = {"#"}
    for part in queue:
        if not isinstance(part, dict):
            continue
        if (ref := part.get("$ref")) and ref not in followed:
            followed.add(ref)
            if uses[ref] == 1:
                queue.append(resolver.target(part))
            elif ref.partition("#")[0] in ("", str(schema.get("$id")).rstrip("#")):
                # Nested objects share this definition and keep the property, so the top gets a copy.
                part.setdefault("allOf", []).append(
                    with_refs(resolver.resolve(part.pop("$ref"), part), count)
                )
        queue += [sub for word in BRANCHES for sub in part.get(word, ())]
        queue += [part.get("then"), part.get("else"), *part.get("dependentSchemas", {}).values()]
        _remove(part, hidden)

    # Generators write a repeated schema as a `$ref` to its first use, which may have just gone.
    original, left = Resolver(schema), Resolver(visible)
    lost = [ref for ref in uses if left.resolve(ref) is True and original.resolve(ref) is not True]
    names = {ref: f"shared-{number}" for number, ref in enumerate(lost)}
    if names:
        visible.setdefault("$defs", {}).update({name: original.resolve(ref) for ref, name in names.items()})
        visible = with_refs(visible, lambda ref: f"#/$defs/{names[ref]}" if ref in names else ref)
    return visible


def _remove(part: Schema, hidden: Collection[str]) -> None:
    for name in hidden:
        part.get("properties", {}).pop(name, None)
    dependent = part.get("dependentRequired", {})
    for holder, key in [(part, "required"), *((dependent, name) for name in dependent)]:
        holder[key] = [name for name in holder.get(key, ()) if name not in hidden]
        if not holder[key]:
            del holder[key]
