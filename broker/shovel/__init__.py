"""Shovels, federation and migrations: links that carry messages between this cluster and any AMQP 0-9-1 broker."""
