"""Runs clients against a cluster under faults, and checks what they saw. It shares no code with the broker."""
