"""AMQP 0-9-1 as bytes: frames and methods. No I/O."""
