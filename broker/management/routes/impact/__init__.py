"""What an action would do, without doing it. The console and the command line both show these words.

Each route is the action's own path under `/api/impact`. A parameter on the action itself would be ignored by a node
that does not know it, which would then act.
"""
