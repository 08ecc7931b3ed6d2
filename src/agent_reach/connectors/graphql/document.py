"""Checking a GraphQL document, as far as can be done without the system's schema."""

from dataclasses import dataclass

import graphql

_RULES = (
    graphql.ExecutableDefinitionsRule,
    graphql.KnownFragmentNamesRule,
    graphql.NoFragmentCyclesRule,
    graphql.NoUndefinedVariablesRule,
    graphql.NoUnusedFragmentsRule,
    graphql.NoUnusedVariablesRule,
    graphql.UniqueArgumentNamesRule,
    graphql.UniqueFragmentNamesRule,
    graphql.UniqueVariableNamesRule,
)
_NO_SCHEMA = graphql.GraphQLSchema(assume_valid=True)
_MAX_TOKENS = 50_000


@dataclass(frozen=True, slots=True)
class Operation:
    name: str | None
    mutates: bool
    variables: frozenset[str]
    required: frozenset[str]
    # The answer's top-level keys, or None where a fragment stands among them.
    fields: frozenset[str] | None


def operation_of(source: str) -> Operation:
    """Raises `ValueError`, with the cause and the fix."""
    try:
        document = graphql.parse(source, max_tokens=_MAX_TOKENS)
        problems = graphql.validate(_NO_SCHEMA, document, _RULES)
    except graphql.GraphQLError as error:
        problems = [error]
    except RecursionError:
        raise ValueError("the document is nested too deeply; ask for less") from None
    if problems:
        where = "".join(f" (line {at.line} of the document)" for at in (problems[0].locations or [])[:1])
        raise ValueError(f"not valid GraphQL: {problems[0].message}{where}")
    operations = [each for each in document.definitions if isinstance(each, graphql.OperationDefinitionNode)]
    if len(operations) != 1:
        raise ValueError("a document holds one query or mutation; give each an action of its own")
    (operation,) = operations
    if operation.operation == graphql.OperationType.SUBSCRIPTION:
        raise ValueError("subscriptions are not supported; use a query")
    variables = {each.variable.name.value: each for each in operation.variable_definitions or ()}
    selections = operation.selection_set.selections
    fields = [(each.alias or each.name).value for each in selections if isinstance(each, graphql.FieldNode)]
    return Operation(
        operation.name.value if operation.name else None,
        operation.operation == graphql.OperationType.MUTATION,
        frozenset(variables),
        frozenset(
            name
            for name, each in variables.items()
            if isinstance(each.type, graphql.NonNullTypeNode) and each.default_value is None
        ),
        frozenset(fields) - {"__typename"} if len(fields) == len(selections) else None,
    )
