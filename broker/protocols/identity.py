"""What the broker says of itself over the protocols whose clients insist on RabbitMQ."""

import platform
from typing import Final

from leveret.broker.cluster.node import Node
from leveret.broker.version import VERSION

# Those clients refuse another product, and choose features by the version.
COMPATIBLE_VERSION: Final = "4.2.0"


def compatible_properties(node: Node) -> dict[str, str]:
    return {
        "product": "RabbitMQ",
        "version": COMPATIBLE_VERSION,
        "leveret_version": VERSION,
        "information": "Leveret, a clustered message broker that is compatible with RabbitMQ",
        "platform": f"Python {platform.python_version()}",
        "cluster_name": node.catalog.cluster_name,
        "node": node.public_name,
    }
