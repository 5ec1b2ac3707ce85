"""Measures Leveret beside RabbitMQ."""
