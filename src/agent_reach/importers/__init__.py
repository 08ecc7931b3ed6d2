"""Making manifests from other systems' descriptions. Private."""
