"""Running a node as several processes."""
