"""The protocols that clients speak: each is a codec with no I/O, and a thin connection over a session."""
