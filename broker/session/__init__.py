"""What a client does in any protocol: declare, publish, subscribe and settle, within its permissions. No I/O."""
