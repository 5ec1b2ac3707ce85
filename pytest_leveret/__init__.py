"""Real Leveret nodes for tests. It never imports the broker, whose name a project under test may have taken."""
