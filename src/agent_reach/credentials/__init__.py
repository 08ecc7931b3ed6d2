"""Secrets and their providers. Private."""
