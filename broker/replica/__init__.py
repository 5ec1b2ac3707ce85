"""The replicas that a node holds: serving queue clients, feeding consumers and forwarding messages."""
