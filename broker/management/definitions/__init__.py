"""Exporting and importing definitions, in RabbitMQ's format."""
