"""What runs inside a sandbox process. It imports little, so that it starts quickly."""
