"""What changed between two versions' contracts, and which of it breaks a caller."""

from agent_reach.catalog.diff.contracts import Change, changes_between, is_new_major

__all__ = ["Change", "changes_between", "is_new_major"]
