"""Generated from proto/broker/schema by `make proto`."""
