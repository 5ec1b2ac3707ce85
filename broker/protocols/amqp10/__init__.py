"""AMQP 1.0, as RabbitMQ speaks it."""
