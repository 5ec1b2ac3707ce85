"""The replicated definitions: nodes, vhosts, users, exchanges, queues, bindings and policies. No I/O."""
