"""What nodes say to each other outside Raft, and what the rooms above share to say it."""
