"""Manifests, one module for each kind of system, and the sandbox. Private."""
