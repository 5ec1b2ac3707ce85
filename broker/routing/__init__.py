"""Exchanges and bindings: a message in, queue names out."""
