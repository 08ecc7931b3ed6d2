"""Measures the gateway beside its peer. Run it with `make bench`; docs/performance.md has the method."""
