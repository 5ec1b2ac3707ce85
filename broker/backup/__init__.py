"""The backup file, which nodes and the command line both read and write."""
