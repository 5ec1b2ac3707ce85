"""Runs the `leveret` command as `python -m broker`."""

from broker.cli.main import main

main(prog_name="leveret")
