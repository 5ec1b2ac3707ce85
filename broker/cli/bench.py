"""The `bench` command."""

import json
from typing import Any

import click


@click.command()
@click.argument("scenarios", nargs=-1, metavar="[SCENARIO]...")
@click.option(
    "--url",
    "urls",
    multiple=True,
    default=["amqp://127.0.0.1:5672/"],
    envvar="AMQP_URL",
    show_default=True,
    help="The broker; once for each node to use. The login defaults to guest. Also AMQP_URL.",
)
@click.option(
    "--stream-port",
    "stream_ports",
    multiple=True,
    type=click.IntRange(1, 65535),
    help="For the stream protocol; once for each --url.  [default: 5552, or 5551 with amqps://]",
)
@click.option("--seconds", type=click.FloatRange(0.01, 86400), default=5, show_default=True, help="Of each scenario.")
@click.option("--size", type=click.IntRange(16, 128 << 20), help="Body bytes.")
@click.option("--publishers", type=click.IntRange(1, 10_000), help="How many.")
@click.option("--consumers", type=click.IntRange(0, 10_000), help="How many.")
@click.option("--window", type=click.IntRange(1), help="Unconfirmed messages for each publisher.")
@click.option("--prefetch", type=click.IntRange(0, 65535), help="For each consumer.")
@click.option("--rate", type=click.IntRange(1), help="Messages a second, in all.")
@click.option("--messages", type=click.IntRange(1), help="Stop after this many, not by the clock.")
@click.option("--ca-file", type=click.Path(exists=True, dir_okay=False), help="Trust this for amqps:// URLs.")
@click.option("--list", "listing", is_flag=True, help="Describe the scenarios.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each scenario.")
def bench(
    scenarios: tuple[str, ...],
    urls: tuple[str, ...],
    seconds: float,
    ca_file: str | None,
    listing: bool,
    as_json: bool,
    **options: object,
) -> None:
    """Measure any AMQP 0-9-1 broker, and check what it delivers.

    It uses queues of its own and deletes them afterwards. It exits with 1 if a message is refused, lost, duplicated,
    reordered or altered.

    \b
    Examples:
      leveret bench
      leveret bench quorum stream --url amqp://user:secret@rabbit.internal/ --json
      leveret bench quorum --size 200 --publishers 4
    """
    import uvloop
    from rich.console import Console
    from rich.table import Table

    from leveret.broker.bench.runner import measure
    from leveret.broker.bench.scenarios import SCENARIOS
    from leveret.broker.protocols.amqp091.client import BrokerError

    if listing:
        for name, scenario in SCENARIOS.items():
            click.echo(f"{name:23} {scenario.description}")
        return
    if unknown := [name for name in scenarios if name not in SCENARIOS]:
        raise click.UsageError(f"there is no scenario {unknown[0]!r}; --list shows them")
    overrides = {name: value for name, value in options.items() if value is not None}
    table = Table("scenario", "per second", "p50 ms", "p99 ms", "p99.9 ms", "confirm p99 ms", "faults", box=None)
    results: list[dict[str, Any]] = []
    for name in scenarios or ("quorum",):
        with Console(stderr=True).status(f"{name}: preparing") as status:

            def watch(tally: Any, name: str = name) -> None:
                if tally.seconds:
                    rate = (tally.done or tally.confirmed) / tally.seconds
                    status.update(f"{name}: {tally.seconds:.0f} s, {tally.confirmed:,} confirmed, {rate:,.0f} a second")

            try:
                results.append(uvloop.run(measure(name, urls, seconds, overrides, ca_file, watch)))
            except (BrokerError, ValueError) as error:
                raise click.ClickException(f"{name}: {error}") from None
        if as_json:
            click.echo(json.dumps(results[-1]))
        table.add_row(*_row(results[-1]))
    if not as_json:
        Console(markup=False).print(table)
    if any(any(result["faults"].values()) for result in results):
        raise SystemExit(1)


def _row(result: dict[str, Any]) -> list[str]:
    latencies = [result["latency_ms"].get(key) for key in ("p50", "p99", "p99.9")]
    latencies.append(result["confirm_latency_ms"].get("p99"))
    faults = ", ".join(f"{count} {name}" for name, count in result["faults"].items() if count)
    rate = f"{result['per_second']:,.0f} {result['unit']}"
    return [result["scenario"], rate, *("-" if each is None else f"{each:.2f}" for each in latencies), faults or "none"]
