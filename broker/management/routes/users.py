"""Users, their permissions and their limits."""

from typing import Final

from msgspec import Struct

from leveret.broker.catalog import changes
from leveret.broker.catalog.administration import USER_LIMITS, check_an_administrator_remains, check_limits
from leveret.broker.catalog.model import User
from leveret.broker.catalog.passwords import SCRYPT
from leveret.broker.catalog.refusals import invalid
from leveret.broker.management import views
from leveret.broker.management.call import Call, Tag
from leveret.broker.management.guard import check_tag
from leveret.broker.management.listing import View, columns, list_items, list_views, show
from leveret.broker.management.records import PermissionRecord, TopicPermissionRecord, UserRecord, limits_in
from leveret.broker.management.routes.vhosts import VHOST, limit_in
from leveret.broker.management.table import Routes

USER: Final = "/api/users/{user}"
PERMISSION: Final = "/api/permissions/{vhost}/{user}"
TOPIC_PERMISSION: Final = "/api/topic-permissions/{vhost}/{user}"
LIMIT: Final = "/api/user-limits/{user}/{limit}"

routes = Routes()


class Names(Struct):
    users: list[str]


def _user(call: Call) -> User:
    return call.node.catalog.user(call.path["user"])


def _users(call: Call) -> list[User]:
    """The one in the path, or else all."""
    return [_user(call)] if "user" in call.path else [user for _, user in sorted(call.node.catalog.users.items())]


@routes("GET", "/api/users", tag=Tag.ADMINISTRATOR)
async def list_users(call: Call) -> object:
    return await list_items(call, _users(call), views.user)


@routes("GET", "/api/users/without-permissions", tag=Tag.ADMINISTRATOR)
async def list_users_without_permissions(call: Call) -> object:
    permitted = {name for vhost in call.vhosts for name in vhost.permissions}
    return await list_items(call, [user for user in _users(call) if user.name not in permitted], views.user)


@routes("GET", USER, tag=Tag.ADMINISTRATOR)
async def show_user(call: Call) -> object:
    return columns(call)(views.user(_user(call)))


@routes("PUT", USER, tag=Tag.ADMINISTRATOR)
async def put_user(call: Call) -> object:
    record = await call.body(UserRecord, name=call.path["user"])
    limits = changes.set_user_limits(record.name, limits_in(record.limits))
    check_limits(limits.set_user_limits.limits, USER_LIMITS)
    await record.hash_password(call.context)
    existed = record.name in call.node.catalog.users
    if record.password_hash is None and not existed:
        raise invalid("a new user needs a password or a password_hash, which may be empty to allow no password")
    response = await call.put(record.change(), existed)
    if limits.set_user_limits.limits:
        await call.change(limits)
    return response


@routes("DELETE", USER, tag=Tag.ADMINISTRATOR)
async def delete_user(call: Call) -> None:
    await call.change(changes.delete_user(_user(call).name))


@routes("POST", "/api/users/bulk-delete", tag=Tag.ADMINISTRATOR)
async def delete_users(call: Call) -> None:
    names = dict.fromkeys((await call.body(Names)).users)
    check_an_administrator_remains(call.node.catalog, names)
    for name in names:
        await call.change(changes.delete_user(name))


@routes("GET", "/api/auth/hash_password/{password}", tag=Tag.ADMINISTRATOR)
async def hash_password(call: Call) -> object:
    return {"ok": await call.context.frontend.logins.hash(call.path["password"]), "hashing_algorithm": SCRYPT}


# Permissions


def _of_user(call: Call, permissions: list[View]) -> list[View]:
    if "user" not in call.path:
        return permissions
    name = _user(call).name
    return [permission for permission in permissions if permission["user"] == name]


def _subject(call: Call, kind: str) -> str:
    return f"{kind} for user '{call.path['user']}' in vhost '{call.path['vhost']}'"


@routes("GET", "/api/permissions", VHOST + "/permissions", USER + "/permissions", tag=Tag.ADMINISTRATOR)
async def list_permissions(call: Call) -> object:
    return await list_views(call, _of_user(call, views.permissions(call.vhosts)))


@routes("GET", PERMISSION, tag=Tag.ADMINISTRATOR)
async def show_permission(call: Call) -> object:
    return show(call, views.permissions(call.vhosts), _subject(call, "permissions"), user=call.path["user"])


@routes("PUT", PERMISSION, tag=Tag.ADMINISTRATOR)
async def put_permission(call: Call) -> object:
    record = await call.body(PermissionRecord, vhost=call.vhost.name, user=call.path["user"])
    return await call.put(record.change(), existed=record.user in call.vhost.permissions)


@routes("DELETE", PERMISSION, tag=Tag.ADMINISTRATOR)
async def delete_permission(call: Call) -> None:
    await call.delete(changes.delete_permission(call.vhost.name, call.path["user"]), _subject(call, "permissions"))


@routes(
    "GET", "/api/topic-permissions", VHOST + "/topic-permissions", USER + "/topic-permissions", tag=Tag.ADMINISTRATOR
)
async def list_topic_permissions(call: Call) -> object:
    return await list_views(call, _of_user(call, views.topic_permissions(call.vhosts)))


@routes("GET", TOPIC_PERMISSION, TOPIC_PERMISSION + "/{exchange}", tag=Tag.ADMINISTRATOR)
async def show_topic_permissions(call: Call) -> object:
    permissions, subject = _of_user(call, views.topic_permissions(call.vhosts)), _subject(call, "topic permissions")
    if "exchange" in call.path or not permissions:
        return show(call, permissions, subject, exchange=call.path.get("exchange"))
    return await list_views(call, permissions)


@routes("PUT", TOPIC_PERMISSION, TOPIC_PERMISSION + "/{exchange}", tag=Tag.ADMINISTRATOR)
async def put_topic_permission(call: Call) -> object:
    record = await call.body(TopicPermissionRecord, **call.path)
    return await call.put(record.change(), existed=(record.user, record.exchange) in call.vhost.topic_permissions)


@routes("DELETE", TOPIC_PERMISSION, TOPIC_PERMISSION + "/{exchange}", tag=Tag.ADMINISTRATOR)
async def delete_topic_permissions(call: Call) -> None:
    change = changes.delete_topic_permission(call.vhost.name, call.path["user"], call.path.get("exchange"))
    await call.delete(change, _subject(call, "topic permissions"))


# Limits


@routes("GET", "/api/user-limits", tag=Tag.ADMINISTRATOR)
@routes("GET", "/api/user-limits/{user}", tag=Tag.MANAGEMENT)
async def list_user_limits(call: Call) -> object:
    if call.path.get("user") != call.user.name:
        check_tag(call.user, Tag.ADMINISTRATOR)
    return await list_views(call, [{"user": user.name, "value": user.limits} for user in _users(call) if user.limits])


@routes("PUT", LIMIT, tag=Tag.ADMINISTRATOR)
@routes("DELETE", LIMIT, tag=Tag.ADMINISTRATOR)
async def set_user_limit(call: Call) -> None:
    await call.change(changes.set_user_limits(call.path["user"], await limit_in(call)))
