"""The gRPC API: `discovery.proto` and the code generated from it by `make proto`."""
