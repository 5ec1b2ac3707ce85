"""`rabbitmqctl` and its relatives, for the image. Scripts read their output, so it has RabbitMQ's wording."""
