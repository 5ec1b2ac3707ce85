"""The Leveret message broker."""
