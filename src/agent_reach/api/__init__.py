"""Gateway and admin routes. They translate and decide nothing. Private."""
