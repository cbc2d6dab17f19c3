"""The Simulator and its Policy, over a run, an export or a gRPC server."""
