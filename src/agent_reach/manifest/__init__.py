"""The manifest language: its models, how files are read, and its expressions. Private."""
