"""What a node can afford to hold. Whatever would make it hold more takes from here first, or waits."""
