"""Wire models, error codes and signing, shared by the gateway and the SDK. Private."""
