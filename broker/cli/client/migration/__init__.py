"""`leveret migrate`. The cluster moves the messages; the command plans, watches and counts."""
