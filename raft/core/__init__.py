"""The Raft algorithm for one group. No I/O: it is handed messages and the time."""
