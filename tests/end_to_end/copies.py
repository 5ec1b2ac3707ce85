"""What operators do with data directories."""

import shutil
from contextlib import contextmanager

from leveret.testing.cluster import Node


def copy_of(node):
    """Of a stopped node."""
    return shutil.copytree(node.data_dir, node.data_dir.with_name(f"{node.name}-copy"))


def copy_while_running(node, target):
    """As a snapshot of its volume would be: of one moment."""
    node.pause()
    shutil.copytree(node.data_dir, target)
    node.resume()
    return target


def restore(node, copy):
    shutil.rmtree(node.data_dir)
    shutil.copytree(copy, node.data_dir)


def roll_back(node, copy):
    """As a volume is rolled back to a snapshot: the files stay the same ones, so the node cannot tell."""
    shutil.copytree(copy, node.data_dir, dirs_exist_ok=True)


@contextmanager
def twin_of(node):
    """Another process with the node's name, secret and peers, at an address of its own. It is not started."""
    root = node.data_dir.with_name(f"twin-of-{node.name}")
    root.mkdir()
    twin = Node(node.name, root, node.env, node.options)
    twin.peers = node.peers.replace(str(node.peer), str(twin.peer))
    try:
        yield twin
    finally:
        twin.kill()
        for port in (twin.amqp, twin.http, twin.peer):
            port.release()
        shutil.rmtree(root)
