"""The record of every task, and the one state machine that changes it. Private."""
