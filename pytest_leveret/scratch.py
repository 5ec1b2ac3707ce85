"""Clusters and vhosts that last for a `with` block."""

import base64
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from leveret.testing.cluster import HOST, START_SECONDS, Cluster, Node


@contextmanager
def scratch_cluster(root: Path, size: int) -> Iterator[Cluster]:
    """The nodes' logs stay in `root`."""
    cluster = Cluster(root, size)
    try:
        with cluster:
            yield cluster
    finally:
        for node in cluster.nodes:
            shutil.rmtree(node.data_dir, ignore_errors=True)


@contextmanager
def scratch_vhost(node: Node) -> Iterator[str]:
    """Gives its URL."""
    name = f"test-{uuid.uuid4().hex}"
    _call(node, "PUT", f"/api/vhosts/{name}", {})
    _call(node, "PUT", f"/api/permissions/{name}/guest", dict.fromkeys(("configure", "write", "read"), ".*"))
    try:
        yield node.url.removesuffix("%2F") + name
    finally:
        _call(node, "DELETE", f"/api/vhosts/{name}", {})


def _call(node: Node, method: str, path: str, body: object) -> None:
    # Not urllib, which would follow the proxy variables.
    headers = {
        "Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}",
        "Content-Type": "application/json",
    }
    with closing(HTTPConnection(HOST, node.http.number, timeout=START_SECONDS)) as connection:
        connection.request(method, path, json.dumps(body), headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} gave {response.status}: {response.read().decode()}")
