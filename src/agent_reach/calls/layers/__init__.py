"""One module for each layer. `calls/stack.py` orders them."""
