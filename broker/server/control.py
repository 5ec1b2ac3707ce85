"""The HTTP API on a loopback port of its own, for whoever can read the file that `--control-file` names."""

import asyncio
import hmac
import json
import logging
import os
import secrets
from contextlib import AsyncExitStack
from typing import Final

from aiohttp import hdrs, web
from msgspec import Struct

from leveret.broker.catalog.access import ACTIONS
from leveret.broker.catalog.grants import Grants
from leveret.broker.catalog.model import User
from leveret.broker.catalog.refusals import invalid, refused
from leveret.broker.management.app import serving_routes
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.context import Context
from leveret.broker.management.registry import ROUTES
from leveret.broker.management.routes.health import check_live
from leveret.broker.management.routes.login import Login
from leveret.broker.management.table import Route
from leveret.broker.server.listeners import ListenError, Ports
from leveret.broker.server.rabbitmq.listeners import KINDS
from leveret.broker.server.rabbitmq.reading import translate
from leveret.broker.server.settings import listener
from leveret.broker.server.workers.worker import Worker
from leveret.raft.storage.files import PRIVATE_FILE

logger = logging.getLogger(__name__)

HOST: Final = "127.0.0.1"
CONNECTIONS_MAX: Final = 100
OPERATOR: Final = User("rabbitmqctl", tags=("administrator",), grants=Grants(f"{each}:*/*/*" for each in ACTIONS))


class Plugins(Struct):
    plugins: list[str]


class Control:
    def __init__(self, context: Context, ports: Ports, stack: AsyncExitStack, worker: Worker) -> None:
        self._context = context
        self._ports = ports
        self._stack = stack
        self._token = secrets.token_hex()
        self._pid = os.getppid() if worker.is_supervised else os.getpid()  # The one that stops the whole node.
        self._is_due = worker.is_first

    async def open(self) -> None:
        """Does nothing the second time. A node that cannot write the file serves its clients all the same."""
        settings = self._ports.settings
        if not self._is_due or settings.control_file is None:
            return
        self._is_due = False
        routes = [
            *ROUTES,
            Route("GET", "/api/control/live", Tag.ANYONE, check_live, False),
            Route("POST", "/api/control/authenticate", Tag.ADMINISTRATOR, _authenticate, False),
            Route("POST", "/api/control/plugins", Tag.ADMINISTRATOR, self._start_plugins, False),
        ]
        serving = serving_routes(self._context, routes, self._identify, CONNECTIONS_MAX)
        accept = await self._stack.enter_async_context(serving)
        try:
            server = await asyncio.get_running_loop().create_server(accept, HOST, 0)
            self._stack.callback(server.close)
            url = f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
            settings.control_file.unlink(missing_ok=True)
            with open(os.open(settings.control_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE), "w") as file:
                self._stack.callback(settings.control_file.unlink, missing_ok=True)
                json.dump({"url": url, "token": self._token, "pid": self._pid, "data": str(settings.data_dir)}, file)
        except OSError as error:
            logger.error("rabbitmqctl will not work, as %s cannot be written (%s)", settings.control_file, error)

    async def _identify(self, _: Context, request: web.Request, __: Tag) -> User:
        given = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        if hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            return OPERATOR
        if request.method == hdrs.METH_GET and request.path == "/ready":
            return User("")
        raise refused("that is not the token in this node's control file")

    async def _start_plugins(self, call: Call) -> None:
        """Opens the listeners of plugins that have just been enabled."""
        wanted, ports = (await call.body(Plugins)).plugins, self._ports
        try:
            given = (await asyncio.to_thread(translate, ports.settings.rabbitmq_config, os.environ, ["peers"])).given
            for name, kind in KINDS.items():
                is_due = kind.plugin in wanted and name in given and getattr(ports.settings, name) is None
                if is_due and (address := listener(given[name].text)):
                    await ports.add(name, address, self._context.frontend)
                    self._context.listeners = ports.describe()
                    logger.info("Listening on %s, as the plugin %s was enabled", address, kind.plugin)
        except (ValueError, ListenError) as error:
            raise invalid(f"{error}. The node will try again when it is restarted") from None


async def _authenticate(call: Call) -> None:
    login = await call.body(Login)
    if not await call.context.frontend.logins.authenticate(login.username, login.password, True, HOST):
        raise refused(f"user '{login.username}' - invalid credentials")
