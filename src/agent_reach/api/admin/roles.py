"""How an admin route says whom it is for: its one `Viewer`, `Maintainer` or `Admin` parameter."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.routing import APIRoute

from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.operators import Role


@dataclass(frozen=True)
class _Needs:
    role: Role

    async def __call__(self, request: Request) -> OperatorScope:
        access: OperatorScope = request.state.access
        return access


# The guard checks that the operator has the role somewhere. The route asks the warrant about the tenant.
Viewer = Annotated[OperatorScope, Depends(_Needs("viewer"))]
Maintainer = Annotated[OperatorScope, Depends(_Needs("maintainer"))]
Admin = Annotated[OperatorScope, Depends(_Needs("admin"))]


def role_of(route: APIRoute) -> Role:
    """A route that names none is the admins'."""
    needs = (each.call for each in route.dependant.dependencies)
    return next((each.role for each in needs if isinstance(each, _Needs)), "admin")
