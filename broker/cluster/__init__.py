"""A node as a member of its cluster: wiring, alarms, and where replicas go."""
