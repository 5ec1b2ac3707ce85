"""The HTTP API, the metrics and the web console."""
