"""A node's side of a queue, wherever its leader is: sending, subscribing and settling."""
