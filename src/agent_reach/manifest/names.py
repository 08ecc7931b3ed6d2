"""Following an expression over what is known of its input, to find the names that lead nowhere.

JMESPath gives null for such a name, so a misspelt guard would be false for ever, and say nothing.
"""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from agent_reach.manifest.comparisons import (
    BOOLEAN,
    RESULTS,
    constant,
    futile_affix,
    futile_comparison,
    futile_search,
    outside_enum,
)
from agent_reach.manifest.expressions import tree_of
from agent_reach.manifest.known import ANYTHING, EMPTY, Known, ListOf, Miss, Record, either
from agent_reach.schema.budget import OverBudget
from agent_reach.schema.keys import closest, fold

Node = dict[str, Any]
# `certain` and `likely` are refused. A `possible` one is worth a warning in a guard.
Severity = Literal["certain", "likely", "possible"]

_MAX_LISTED = 12


class Flaw(NamedTuple):
    severity: Severity
    cause: str


def nearest(word: str, known: Collection[str]) -> str | None:
    try:
        return closest(word, known, 0.7)
    except OverBudget:
        return None


def did_you_mean(word: str, known: Collection[str]) -> str:
    """To follow the word in a message. Empty if no name is near."""
    return f" (did you mean {near}?)" if (near := nearest(word, known)) else ""


def hint(word: str, known: Collection[str]) -> str:
    """The nearest name, or else those that there are."""
    names = list(dict.fromkeys(known))
    listed = ", ".join(names[:_MAX_LISTED]) + (" and more" if len(names) > _MAX_LISTED else "")
    return did_you_mean(word, names) or (f" (it has {listed})" if names else "")


class Reading:
    """One expression, read over `root`. `outer` has the names that its author may expect everywhere."""

    def __init__(self, source: str, root: Known, label: str, outer: Mapping[str, Known], guard: bool) -> None:
        self._source, self._outer, self._guard = source, outer, guard
        self._root = root
        self.flaws: list[Flaw] = []
        try:
            self.gives, _ = self._read(tree_of(source), root, label, True)
        except RecursionError:
            self.gives, self.flaws = (
                ANYTHING,
                [Flaw("likely", "it nests too deeply to be checked; shorten it")],
            )

    def _read(self, node: Node, value: Known, label: str, bare: bool) -> tuple[Known, str]:
        """What the node gives, and how to name that. `bare`: no dot comes before it."""
        children = node["children"]
        match node["type"]:
            case "field":
                if bare and self._is_out_of_reach(node["value"], None, value):
                    return ANYTHING, label
                return self._field(node["value"], value, label)
            case "current" | "identity":
                return value, label
            case "literal":
                return constant(node["value"]), "the constant"
            case "subexpression" | "index_expression" | "pipe":
                names = [child["value"] for child in children[:2] if child["type"] == "field"]
                if bare and len(names) == 2 and self._is_out_of_reach(names[0], names[1], value):
                    return ANYTHING, label
                for child in children:
                    value, label = self._read(child, value, label, bare)
                    bare = node["type"] == "pipe"
                return value, label
            case "index":
                return self._item(value, label), f"{label}[]"
            case "slice":
                return value, label
            case "flatten":
                value, label = self._read(children[0], value, label, bare)
                item = self._item(value, label)
                return ListOf(either(filter(None, (item, item.item())))), label
            case "projection" | "filter_projection" | "value_projection":
                value, label = self._read(children[0], value, label, bare)
                item = value.member() if node["type"] == "value_projection" else self._item(value, label)
                for condition in children[2:]:
                    self._read(condition, item, f"{label}[]", True)
                return ListOf(self._read(children[1], item, f"{label}[]", False)[0]), label
            case "function_expression":
                return self._call(node["value"], children, value, label), f"{node['value']}(…)"
        given = [self._read(child, value, label, True)[0] for child in children]
        match node["type"]:
            case "multi_select_dict":
                return Record(
                    {pair["value"]: each for pair, each in zip(children, given, strict=True)}
                ), "{…}"
            case "multi_select_list":
                return ListOf(either(given)), "[…]"
            case "key_val_pair" | "or_expression":
                return either(given), "(…)"
            case "and_expression":
                # It gives its left side where that is false or empty.
                return given[1] if isinstance(given[1], Record) else either([given[1], EMPTY]), "(…)"
            case "comparator":
                self._note_futile(futile_comparison(node["value"], *given))
                self._note_quoted_name(children)
                if node["value"] in ("eq", "ne"):
                    self._note_stranger(*given)
                    self._note_whole_user(children)
                return BOOLEAN, "(…)"
            case "not_expression":
                return BOOLEAN, "(…)"
        return ANYTHING, label

    def _note_futile(self, cause: str | None) -> None:
        if cause and self._guard:
            self.flaws.append(Flaw("certain", cause))

    def _note_quoted_name(self, sides: list[Node]) -> None:
        if self._guard and all(each["type"] == "literal" for each in sides):
            for text in (each["value"] for each in sides if isinstance(each["value"], str)):
                if text.partition(".")[0] in self._outer:
                    cause = f"it compares two constants; write {text} with no quotes to read its value"
                    self.flaws.append(Flaw("likely", cause))

    def _note_stranger(self, one: Known, other: Known) -> None:
        if self._guard and (found := outside_enum(one, other)):
            cause = f"'{found[0]}' is not in the enum that it is compared with{hint(*found)}"
            self.flaws.append(Flaw("likely", f"{cause}; correct it, or add it to the enum"))

    def _note_whole_user(self, sides: list[Node]) -> None:
        """The other side's type is often undeclared, so the types alone do not show this slip."""
        if tree_of("caller.user") in sides and tree_of("`null`") not in sides:
            self._note_futile("caller.user is an object; compare caller.user.id or caller.user.email")

    def _call(self, name: str, arguments: list[Node], value: Known, label: str) -> Known:
        if name == "contains":
            self._note_whole_user(arguments)
            self._note_quoted_name(arguments)
        plain = [self._read(each, value, label, True) for each in arguments if each["type"] != "expref"]
        if not plain:
            return RESULTS.get(name, ANYTHING)
        given, (first, label) = [known for known, _ in plain], plain[0]
        item = first.item() or ANYTHING
        keys = [each["children"][0] for each in arguments if each["type"] == "expref"]
        mapped = [self._read(key, item, f"{label}[]", True)[0] for key in keys]
        match name:
            case "contains" if len(given) == 2:
                self._note_futile(futile_search(*given))
                if "string" not in first.types():
                    self._note_stranger(item, given[1])
            case "starts_with" | "ends_with":
                self._note_futile(futile_affix(name, first))
            case "sort_by" | "reverse":
                return first
            case "min_by" | "max_by":
                return item
            case "map":
                return ListOf(either(mapped))
            case "not_null":
                return either(given)
            case "merge":
                records = [each for each in given if isinstance(each, Record) and each.rest is None]
                fields = {name: field for each in records for name, field in each.fields.items()}
                whole = len(records) == len(given)
                return Record(fields) if whole else Record(dict.fromkeys(fields, ANYTHING), ANYTHING)
        return RESULTS.get(name, ANYTHING)

    def _item(self, value: Known, label: str) -> Known:
        if (item := value.item()) is None:
            self.flaws.append(Flaw("certain", f"{label} is not a list; remove the brackets after it"))
        return item or ANYTHING

    def _field(self, name: str, value: Known, label: str) -> tuple[Known, str]:
        found, path = value.field(name), f"{label}.{name}" if label else name
        if not isinstance(found, Miss):
            return found, path
        if found.in_list:
            self.flaws.append(
                Flaw("certain", f"{label} is a list; write {label}[0].{name} or {label}[].{name}")
            )
        elif found.how in ("never", "unoffered") or (found.in_params and self._guard):
            fix = f"correct the name, or {found.fix}" if found.fix else "correct the name"
            cause = f"{label or 'its input'} has no {name}{hint(name, found.names)}; {fix}"
            self.flaws.append(Flaw("certain" if found.how == "never" else "likely", cause))
        elif not self._is_quoted(name) and (near := nearest(name, found.names)):
            cause = (
                f"{label} is not known to have {name} (did you mean {near}?); "
                f'correct the name, or write "{name}" in double quotes if it is there'
            )
            self.flaws.append(
                Flaw("likely" if found.how == "unlisted" and _is_slip(name, near) else "possible", cause)
            )
        return ANYTHING, path

    def _is_out_of_reach(self, name: str, field: str | None, value: Known) -> bool:
        """Notes it if, say, `params.id` stands where only an answer or a list's item can be read."""
        if name not in self._outer or value.declares(name) or self._is_quoted(name):
            return False
        certain = field is not None and self._outer[name].declares(field)
        if not (certain or self._guard):
            return False
        cause = (
            f"{name} cannot be read here, where names are fields of the system's answer; remove it"
            if value is self._root
            else f"{name} cannot be read inside a filter or projection, where names are fields of the item; "
            f"move it outside, as in contains(data.rows[].id, {name}.{field or 'id'})"
        )
        if value is self._root and name == "params" and not self._guard:
            cause += f". In `next` and `total`, write param('{field or 'id'}')"
        cause += f'. For a field of that name, write "{name}" in double quotes'
        self.flaws.append(Flaw("certain" if certain else "likely", cause))
        return True

    def _is_quoted(self, name: str) -> bool:
        return f'"{name}"' in self._source


def _is_slip(written: str, meant: str) -> bool:
    """Another case, two letters swapped, or one too many or too few inside. `data` for `date` is not one."""
    one, other = fold(written), fold(meant)
    if len(one) == len(other):
        swaps = (one[:at] + one[at + 1] + one[at] + one[at + 2 :] for at in range(len(one) - 1))
        return one == other or (len(one) > 3 and not one[-2:].isdigit() and other in swaps)
    short, long = sorted((one, other), key=len)
    inside = (long[:at] + long[at + 1 :] for at in range(1, len(long) - 1))
    return not long[-1].isdigit() and (len(long) > 4 or long[-1] == long[-2:-1]) and short in inside
