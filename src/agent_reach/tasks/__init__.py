"""The background work that brings every task to its end. Private."""
