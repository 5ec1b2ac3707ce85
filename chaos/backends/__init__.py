"""Ways to run three nodes and to hurt them."""
