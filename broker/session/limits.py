"""The limits that vhosts and users may have on connections and channels."""

from typing import Final

from leveret.broker.catalog.model import User, VHost
from leveret.broker.cluster.node import Node
from leveret.broker.message.errors import BrokerError, ErrorKind
from leveret.broker.session.quotas import Quotas

CONNECTIONS: Final = "max-connections"
CHANNELS: Final = "max-channels"


class Limits:
    """Everything is counted, since a limit may be set at any time. What was admitted is counted before any wait."""

    def __init__(self, node: Node) -> None:
        self._quotas = Quotas(node.messenger, node.rpc)
        self._counted: dict[object, tuple[str, ...]] = {}

    async def admit_connection(self, user: User, vhost: VHost) -> None:
        of_vhost, of_user = _connection_quotas(user, vhost)
        given = {of_vhost: vhost.limits.get(CONNECTIONS), of_user: user.limits.get(CONNECTIONS)}
        limits = {quota: limit for quota, limit in given.items() if limit is not None}
        if limits and (quota := await self._quotas.exhausted(limits)):
            whose = f"access to vhost '{vhost.name}' refused for user '{user.name}':"
            if quota == of_user:
                whose = f"connection refused for user '{user.name}': user"
            raise BrokerError(ErrorKind.NOT_ALLOWED, f"{whose} connection limit ({limits[quota]}) is reached")

    async def admit_channel(self, user: User) -> None:
        limit = user.limits[CHANNELS]
        if await self._quotas.exhausted({_channel_quota(user): limit}):
            detail = f"number of channels opened for user '{user.name}' has reached the maximum allowed user limit"
            raise BrokerError(ErrorKind.NOT_ALLOWED, f"{detail} of ({limit})")

    async def connections_to(self, vhosts: list[VHost]) -> list[int]:
        return list((await self._quotas.in_use([_vhost_quota(vhost) for vhost in vhosts])).values())

    def count_connection(self, connection: object, user: User, vhost: VHost) -> None:
        self._count(connection, _connection_quotas(user, vhost))

    def count_channel(self, channel: object, user: User) -> None:
        self._count(channel, (_channel_quota(user),))

    def release(self, counted: object) -> None:
        for quota in self._counted.pop(counted, ()):
            self._quotas.count(quota, -1)

    def _count(self, counted: object, quotas: tuple[str, ...]) -> None:
        self._counted[counted] = quotas
        for quota in quotas:
            self._quotas.count(quota, +1)


def _connection_quotas(user: User, vhost: VHost) -> tuple[str, str]:
    return _vhost_quota(vhost), f"user {user.name}"


def _vhost_quota(vhost: VHost) -> str:
    return f"vhost {vhost.name}"


def _channel_quota(user: User) -> str:
    return f"channels {user.name}"
