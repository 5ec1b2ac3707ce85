"""Turns RabbitMQ's configuration into settings, so that a node can take the place of one of RabbitMQ's."""
