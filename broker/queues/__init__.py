"""The replicated state machines of queues and streams. No I/O."""
