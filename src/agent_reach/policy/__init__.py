"""What a tenant lets its agents do: rules, totals, known values and redaction."""
