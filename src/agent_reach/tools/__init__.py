"""Actions as models see them: export, search and lint. Private."""
