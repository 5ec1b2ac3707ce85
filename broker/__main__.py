"""Runs the `leveret` command as `python -m leveret.broker`."""

from leveret.broker.cli.main import main

main(prog_name="leveret")
