"""The routes of the HTTP API, a module for each kind of thing. `broker.management.registry` lists the modules."""
