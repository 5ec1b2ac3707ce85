"""Generated from proto/raft/schema by `make proto`."""
