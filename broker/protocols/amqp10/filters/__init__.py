"""Which of a stream's messages a reader wants. No I/O."""
