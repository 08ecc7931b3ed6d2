"""`agent-reach demo`: a gateway in front of a small example business. Private."""
