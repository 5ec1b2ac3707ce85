"""AMQP 1.0 frames as bytes. No I/O."""
