"""Actions as tools, in the formats that models take."""
