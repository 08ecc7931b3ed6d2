"""Pooled connections to outside systems. Private."""
