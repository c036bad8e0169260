"""The gRPC API, with the standard health service and reflection."""
