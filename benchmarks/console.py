"""How quickly the console shows a long list of queues, and a node's death and return, on three local nodes."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

import click
from playwright.sync_api import Page

from benchmarks.chromium import chromium, log_in
from leveret.testing.cluster import Cluster

ROUNDS: Final = 5
PATIENCE_MS: Final = 180_000
SHOWS: Final = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
FIRST_ROW: Final = "tbody tr"


def ms_until(page: Page, action: Callable[[], object], selector: str, text: str) -> int:
    """Looks at every frame."""
    began = time.perf_counter()
    action()
    page.wait_for_function(SHOWS, arg=[selector, text])
    return round(1000 * (time.perf_counter() - began))


def time_list(page: Page, url: str, names: list[str]) -> dict[str, int]:
    """Opening loads the whole console anew. Searching includes the pause that waits for more typing."""
    page.goto("about:blank")
    by_name = page.get_by_role("button", name="Name")
    timings = {
        "open_ms": ms_until(page, partial(page.goto, f"{url}/#/queues", wait_until="commit"), FIRST_ROW, names[0])
    }
    timings["sort_ms"] = ms_until(page, by_name.dblclick, FIRST_ROW, names[-1])
    timings["search_ms"] = ms_until(
        page, partial(page.get_by_label("Search queues").fill, names[1]), FIRST_ROW, names[1]
    )
    return timings


def time_node(page: Page, cluster: Cluster) -> dict[str, int]:
    """The return counts from when the node takes clients."""
    card = "[aria-label='Node n2']"
    ms_until(page, partial(page.goto, f"{cluster[0].http_url}/#/cluster"), card, "Running")
    death_ms = ms_until(page, cluster[2].kill, card, "Down")
    cluster[2].start()
    return {"death_ms": death_ms, "return_ms": ms_until(page, lambda: None, card, "Running")}


@click.command(help=__doc__)
@click.option("--queues", default=10_000, show_default=True, type=click.IntRange(3, 1_000_000))
def main(queues: int) -> None:
    names = [f"q{n:06}" for n in range(queues)]
    with tempfile.TemporaryDirectory() as root, Cluster(Path(root)) as cluster, chromium() as browser:
        page, url = browser.new_page(), cluster[0].http_url
        page.set_default_timeout(PATIENCE_MS)
        page.goto(url)
        log_in(page)
        page.get_by_role("heading", name="Overview").wait_for()
        definitions = {"queues": [{"name": name, "arguments": {"x-queue-type": "quorum"}} for name in names]}
        page.request.post(f"{url}/api/definitions/%2F", data=definitions, fail_on_status_code=True)
        page.reload()
        page.get_by_text("Your data is safe").wait_for()
        rounds = [time_list(page, url, names) for _ in range(ROUNDS)]
        report = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        worst_ms = max(each["open_ms"] for each in rounds)
        click.echo(json.dumps({"queues": queues, **report, "worst_open_ms": worst_ms, **time_node(page, cluster)}))


if __name__ == "__main__":
    main()
