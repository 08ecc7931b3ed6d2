"""An order of registering in which every action exists before it is named."""

from graphlib import CycleError, TopologicalSorter

from agent_reach.cli.apply.folder import Listing
from agent_reach.cli.apply.state import State


def providers(action: str, user: Listing, listings: list[Listing]) -> list[Listing]:
    """Those that list the action, or else those that take their actions from their system."""
    others = [each for each in listings if each is not user and user.tenant in each.tenants]
    return [each for each in others if action in each.actions] or [
        each for each in others if not each.actions
    ]


def in_order(listings: list[Listing], state: State, problems: list[str]) -> list[Listing]:
    needs: dict[Listing, list[Listing]] = {each: [] for each in listings}
    # Leaves out what is served already, since files that came to name each other can be updated in any order.
    lacks: dict[Listing, list[Listing]] = {each: [] for each in listings}
    for listing in listings:
        served = state.served(listing.tenant)
        replaced = {name for each in listings if listing.tenant in each.tenants for name in each.names}
        for action in sorted(listing.references):
            found = providers(action, listing, listings)
            needs[listing] += found
            lacks[listing] += [] if action in served else found
            if not found and (action not in served or served[action] in replaced):
                problems.append(
                    f"{listing.sources[-1].path}: it names {action}, which {listing.tenant} would not have; "
                    "correct the name, or list that action's connector"
                )
    for graph in (needs, lacks):
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = " > ".join(str(each.sources[0].path) for each in error.args[1])
    problems.append(
        f"These name each other's actions: {cycle}. Add one of the references in a later version."
    )
    return []
