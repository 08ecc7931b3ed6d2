"""Finding the tools that fit a request, among those that an app may call."""
