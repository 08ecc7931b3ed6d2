"""JSON Schema: one resolver and walker, and on them repair, projection and diff. Private."""
