"""The way of a call: one module for each layer, ordered in `stack`. Private."""
