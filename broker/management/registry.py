"""Every route of the API. To add some, declare them on a module's `routes` and list the module here."""

from typing import Final

from leveret.broker.management import census
from leveret.broker.management.routes import (
    attention,
    audit,
    backups,
    bindings,
    clients,
    contents,
    definitions,
    destinations,
    exchanges,
    health,
    leases,
    login,
    membership,
    messages,
    migrations,
    mqtt,
    overview,
    policies,
    policy_uses,
    queues,
    rabbitmq,
    scraping,
    shovels,
    streams,
    undo,
    users,
    vhosts,
    why,
)
from leveret.broker.management.routes.impact import closing, deleting, importing, moving, settings

_MODULES: Final = (
    attention,
    audit,
    backups,
    bindings,
    census,
    clients,
    contents,
    definitions,
    destinations,
    exchanges,
    health,
    leases,
    login,
    membership,
    messages,
    migrations,
    mqtt,
    overview,
    policies,
    policy_uses,
    queues,
    rabbitmq,
    scraping,
    streams,
    shovels,
    undo,
    users,
    vhosts,
    why,
    *(closing, deleting, importing, moving, settings),
)

ROUTES: Final = [route for module in _MODULES for route in module.routes.routes]
QUESTIONS: Final = [question for module in _MODULES for question in module.routes.questions]

assert len({(route.method, route.path) for route in ROUTES}) == len(ROUTES), "a route is declared twice"
assert len({question.topic for question in QUESTIONS}) == len(QUESTIONS), "two questions share a name"
