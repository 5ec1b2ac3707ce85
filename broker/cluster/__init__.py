"""Reaching a queue wherever it lives, and keeping its replicas in place."""
