"""Traces, logs and alerts. Private."""
