"""Schedules: an action, run as an app, once for each slot of a cron expression."""
