"""A running node: its settings, its start and its stop."""
