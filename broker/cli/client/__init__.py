"""The commands that talk to a running node, over its HTTP API."""
