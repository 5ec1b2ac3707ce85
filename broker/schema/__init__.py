"""The protobuf messages. `make proto` generates their modules."""
