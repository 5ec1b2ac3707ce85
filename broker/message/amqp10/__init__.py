"""AMQP 1.0's type system and message format, which the stream protocol uses too. No I/O."""
