"""The way of a call. `stack.py` lists its layers, and `pipeline.py` is the one way in. Private."""
