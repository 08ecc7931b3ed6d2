"""Which version of a connector each caller gets, and how that changes."""
