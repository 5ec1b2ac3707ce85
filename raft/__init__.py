"""Many Raft groups on one node: the algorithm, its log store and its peer links."""
