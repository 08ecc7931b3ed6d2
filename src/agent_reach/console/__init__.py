"""The console: pages over the admin API. They translate and decide nothing."""
