"""Raft assumes that a disk never forgets. This notices one that was restored from a copy, and makes up for it."""
