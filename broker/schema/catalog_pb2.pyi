from leveret.broker.schema import history_pb2 as _history_pb2
from leveret.broker.schema import settings_pb2 as _settings_pb2
from leveret.broker.schema import undo_pb2 as _undo_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Proposal(_message.Message):
    __slots__ = ("node", "token", "sequence", "change")
    NODE_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CHANGE_FIELD_NUMBER: _ClassVar[int]
    node: str
    token: int
    sequence: int
    change: Change
    def __init__(self, node: _Optional[str] = ..., token: _Optional[int] = ..., sequence: _Optional[int] = ..., change: _Optional[_Union[Change, _Mapping]] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("node", "down", "connection", "remains", "actor", "messages", "founders", "register", "remove_node", "set_draining", "drop_transient", "seed", "import_all", "move_queue", "finish_move", "set_replica", "raise_level", "record_events", "describe_node", "declare_queue", "amend_queue", "delete_queue", "renew_queue", "give_up_queue", "open_topic_log", "undelete_queue", "discard_queue", "declare_exchange", "delete_exchange", "bind", "unbind", "put_vhost", "delete_vhost", "set_vhost_limits", "put_user", "delete_user", "set_user_limits", "put_permission", "delete_permission", "put_topic_permission", "delete_topic_permission", "put_policy", "delete_policy", "put_parameter", "delete_parameter", "put_global_parameter", "delete_global_parameter", "end_session")
    NODE_FIELD_NUMBER: _ClassVar[int]
    DOWN_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    REMAINS_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    FOUNDERS_FIELD_NUMBER: _ClassVar[int]
    REGISTER_FIELD_NUMBER: _ClassVar[int]
    REMOVE_NODE_FIELD_NUMBER: _ClassVar[int]
    SET_DRAINING_FIELD_NUMBER: _ClassVar[int]
    DROP_TRANSIENT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    IMPORT_ALL_FIELD_NUMBER: _ClassVar[int]
    MOVE_QUEUE_FIELD_NUMBER: _ClassVar[int]
    FINISH_MOVE_FIELD_NUMBER: _ClassVar[int]
    SET_REPLICA_FIELD_NUMBER: _ClassVar[int]
    RAISE_LEVEL_FIELD_NUMBER: _ClassVar[int]
    RECORD_EVENTS_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_NODE_FIELD_NUMBER: _ClassVar[int]
    DECLARE_QUEUE_FIELD_NUMBER: _ClassVar[int]
    AMEND_QUEUE_FIELD_NUMBER: _ClassVar[int]
    DELETE_QUEUE_FIELD_NUMBER: _ClassVar[int]
    RENEW_QUEUE_FIELD_NUMBER: _ClassVar[int]
    GIVE_UP_QUEUE_FIELD_NUMBER: _ClassVar[int]
    OPEN_TOPIC_LOG_FIELD_NUMBER: _ClassVar[int]
    UNDELETE_QUEUE_FIELD_NUMBER: _ClassVar[int]
    DISCARD_QUEUE_FIELD_NUMBER: _ClassVar[int]
    DECLARE_EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    DELETE_EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    BIND_FIELD_NUMBER: _ClassVar[int]
    UNBIND_FIELD_NUMBER: _ClassVar[int]
    PUT_VHOST_FIELD_NUMBER: _ClassVar[int]
    DELETE_VHOST_FIELD_NUMBER: _ClassVar[int]
    SET_VHOST_LIMITS_FIELD_NUMBER: _ClassVar[int]
    PUT_USER_FIELD_NUMBER: _ClassVar[int]
    DELETE_USER_FIELD_NUMBER: _ClassVar[int]
    SET_USER_LIMITS_FIELD_NUMBER: _ClassVar[int]
    PUT_PERMISSION_FIELD_NUMBER: _ClassVar[int]
    DELETE_PERMISSION_FIELD_NUMBER: _ClassVar[int]
    PUT_TOPIC_PERMISSION_FIELD_NUMBER: _ClassVar[int]
    DELETE_TOPIC_PERMISSION_FIELD_NUMBER: _ClassVar[int]
    PUT_POLICY_FIELD_NUMBER: _ClassVar[int]
    DELETE_POLICY_FIELD_NUMBER: _ClassVar[int]
    PUT_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    DELETE_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    PUT_GLOBAL_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    DELETE_GLOBAL_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    END_SESSION_FIELD_NUMBER: _ClassVar[int]
    node: str
    down: _containers.RepeatedScalarFieldContainer[str]
    connection: Owner
    remains: _undo_pb2.Remains
    actor: _history_pb2.Actor
    messages: int
    founders: _containers.RepeatedScalarFieldContainer[str]
    register: Register
    remove_node: RemoveNode
    set_draining: SetDraining
    drop_transient: DropTransient
    seed: User
    import_all: Import
    move_queue: MoveQueue
    finish_move: FinishMove
    set_replica: SetReplica
    raise_level: int
    record_events: _history_pb2.Events
    describe_node: DescribeNode
    declare_queue: DeclareQueue
    amend_queue: AmendQueue
    delete_queue: int
    renew_queue: int
    give_up_queue: int
    open_topic_log: str
    undelete_queue: UndeleteQueue
    discard_queue: int
    declare_exchange: Exchange
    delete_exchange: DeleteExchange
    bind: Binding
    unbind: Binding
    put_vhost: VHost
    delete_vhost: Name
    set_vhost_limits: Limits
    put_user: User
    delete_user: Name
    set_user_limits: Limits
    put_permission: Permission
    delete_permission: Permission
    put_topic_permission: TopicPermission
    delete_topic_permission: TopicPermission
    put_policy: Policy
    delete_policy: Policy
    put_parameter: Parameter
    delete_parameter: Parameter
    put_global_parameter: GlobalParameter
    delete_global_parameter: Name
    end_session: EndSession
    def __init__(self, node: _Optional[str] = ..., down: _Optional[_Iterable[str]] = ..., connection: _Optional[_Union[Owner, _Mapping]] = ..., remains: _Optional[_Union[_undo_pb2.Remains, _Mapping]] = ..., actor: _Optional[_Union[_history_pb2.Actor, _Mapping]] = ..., messages: _Optional[int] = ..., founders: _Optional[_Iterable[str]] = ..., register: _Optional[_Union[Register, _Mapping]] = ..., remove_node: _Optional[_Union[RemoveNode, _Mapping]] = ..., set_draining: _Optional[_Union[SetDraining, _Mapping]] = ..., drop_transient: _Optional[_Union[DropTransient, _Mapping]] = ..., seed: _Optional[_Union[User, _Mapping]] = ..., import_all: _Optional[_Union[Import, _Mapping]] = ..., move_queue: _Optional[_Union[MoveQueue, _Mapping]] = ..., finish_move: _Optional[_Union[FinishMove, _Mapping]] = ..., set_replica: _Optional[_Union[SetReplica, _Mapping]] = ..., raise_level: _Optional[int] = ..., record_events: _Optional[_Union[_history_pb2.Events, _Mapping]] = ..., describe_node: _Optional[_Union[DescribeNode, _Mapping]] = ..., declare_queue: _Optional[_Union[DeclareQueue, _Mapping]] = ..., amend_queue: _Optional[_Union[AmendQueue, _Mapping]] = ..., delete_queue: _Optional[int] = ..., renew_queue: _Optional[int] = ..., give_up_queue: _Optional[int] = ..., open_topic_log: _Optional[str] = ..., undelete_queue: _Optional[_Union[UndeleteQueue, _Mapping]] = ..., discard_queue: _Optional[int] = ..., declare_exchange: _Optional[_Union[Exchange, _Mapping]] = ..., delete_exchange: _Optional[_Union[DeleteExchange, _Mapping]] = ..., bind: _Optional[_Union[Binding, _Mapping]] = ..., unbind: _Optional[_Union[Binding, _Mapping]] = ..., put_vhost: _Optional[_Union[VHost, _Mapping]] = ..., delete_vhost: _Optional[_Union[Name, _Mapping]] = ..., set_vhost_limits: _Optional[_Union[Limits, _Mapping]] = ..., put_user: _Optional[_Union[User, _Mapping]] = ..., delete_user: _Optional[_Union[Name, _Mapping]] = ..., set_user_limits: _Optional[_Union[Limits, _Mapping]] = ..., put_permission: _Optional[_Union[Permission, _Mapping]] = ..., delete_permission: _Optional[_Union[Permission, _Mapping]] = ..., put_topic_permission: _Optional[_Union[TopicPermission, _Mapping]] = ..., delete_topic_permission: _Optional[_Union[TopicPermission, _Mapping]] = ..., put_policy: _Optional[_Union[Policy, _Mapping]] = ..., delete_policy: _Optional[_Union[Policy, _Mapping]] = ..., put_parameter: _Optional[_Union[Parameter, _Mapping]] = ..., delete_parameter: _Optional[_Union[Parameter, _Mapping]] = ..., put_global_parameter: _Optional[_Union[GlobalParameter, _Mapping]] = ..., delete_global_parameter: _Optional[_Union[Name, _Mapping]] = ..., end_session: _Optional[_Union[EndSession, _Mapping]] = ...) -> None: ...

class Name(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class Tags(_message.Message):
    __slots__ = ("tags",)
    TAGS_FIELD_NUMBER: _ClassVar[int]
    tags: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tags: _Optional[_Iterable[str]] = ...) -> None: ...

class Owner(_message.Message):
    __slots__ = ("node", "boot", "connection")
    NODE_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    CONNECTION_FIELD_NUMBER: _ClassVar[int]
    node: str
    boot: int
    connection: int
    def __init__(self, node: _Optional[str] = ..., boot: _Optional[int] = ..., connection: _Optional[int] = ...) -> None: ...

class Register(_message.Message):
    __slots__ = ("address", "directory_id")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_ID_FIELD_NUMBER: _ClassVar[int]
    address: str
    directory_id: int
    def __init__(self, address: _Optional[str] = ..., directory_id: _Optional[int] = ...) -> None: ...

class DescribeNode(_message.Message):
    __slots__ = ("node", "zone", "workers")
    NODE_FIELD_NUMBER: _ClassVar[int]
    ZONE_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    node: str
    zone: str
    workers: int
    def __init__(self, node: _Optional[str] = ..., zone: _Optional[str] = ..., workers: _Optional[int] = ...) -> None: ...

class SetDraining(_message.Message):
    __slots__ = ("node", "draining", "leaving")
    NODE_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    node: str
    draining: bool
    leaving: bool
    def __init__(self, node: _Optional[str] = ..., draining: _Optional[bool] = ..., leaving: _Optional[bool] = ...) -> None: ...

class RemoveNode(_message.Message):
    __slots__ = ("name", "if_vacated", "heirs")
    class HeirsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    IF_VACATED_FIELD_NUMBER: _ClassVar[int]
    HEIRS_FIELD_NUMBER: _ClassVar[int]
    name: str
    if_vacated: bool
    heirs: _containers.ScalarMap[int, str]
    def __init__(self, name: _Optional[str] = ..., if_vacated: _Optional[bool] = ..., heirs: _Optional[_Mapping[int, str]] = ...) -> None: ...

class MoveQueue(_message.Message):
    __slots__ = ("id", "formerly_assigned", "assigned_nodes")
    ID_FIELD_NUMBER: _ClassVar[int]
    FORMERLY_ASSIGNED_FIELD_NUMBER: _ClassVar[int]
    ASSIGNED_NODES_FIELD_NUMBER: _ClassVar[int]
    id: int
    formerly_assigned: _containers.RepeatedScalarFieldContainer[str]
    assigned_nodes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[int] = ..., formerly_assigned: _Optional[_Iterable[str]] = ..., assigned_nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class FinishMove(_message.Message):
    __slots__ = ("id", "move")
    ID_FIELD_NUMBER: _ClassVar[int]
    MOVE_FIELD_NUMBER: _ClassVar[int]
    id: int
    move: int
    def __init__(self, id: _Optional[int] = ..., move: _Optional[int] = ...) -> None: ...

class SetReplica(_message.Message):
    __slots__ = ("id", "node", "present")
    ID_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    id: int
    node: str
    present: bool
    def __init__(self, id: _Optional[int] = ..., node: _Optional[str] = ..., present: _Optional[bool] = ...) -> None: ...

class DropTransient(_message.Message):
    __slots__ = ("node", "boot", "shared_too")
    NODE_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    SHARED_TOO_FIELD_NUMBER: _ClassVar[int]
    node: str
    boot: int
    shared_too: bool
    def __init__(self, node: _Optional[str] = ..., boot: _Optional[int] = ..., shared_too: _Optional[bool] = ...) -> None: ...

class Import(_message.Message):
    __slots__ = ("changes",)
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[Change]
    def __init__(self, changes: _Optional[_Iterable[_Union[Change, _Mapping]]] = ...) -> None: ...

class DeclareQueue(_message.Message):
    __slots__ = ("vhost", "name", "durable", "exclusive", "auto_delete", "arguments", "server_named", "restored")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    AUTO_DELETE_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    SERVER_NAMED_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    name: str
    durable: bool
    exclusive: bool
    auto_delete: bool
    arguments: bytes
    server_named: bool
    restored: Restored
    def __init__(self, vhost: _Optional[str] = ..., name: _Optional[str] = ..., durable: _Optional[bool] = ..., exclusive: _Optional[bool] = ..., auto_delete: _Optional[bool] = ..., arguments: _Optional[bytes] = ..., server_named: _Optional[bool] = ..., restored: _Optional[_Union[Restored, _Mapping]] = ...) -> None: ...

class Restored(_message.Message):
    __slots__ = ("type", "replicated", "chosen_replicas", "former")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REPLICATED_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_REPLICAS_FIELD_NUMBER: _ClassVar[int]
    FORMER_FIELD_NUMBER: _ClassVar[int]
    type: str
    replicated: bool
    chosen_replicas: int
    former: _containers.RepeatedCompositeFieldContainer[Snapshot.Form]
    def __init__(self, type: _Optional[str] = ..., replicated: _Optional[bool] = ..., chosen_replicas: _Optional[int] = ..., former: _Optional[_Iterable[_Union[Snapshot.Form, _Mapping]]] = ...) -> None: ...

class AmendQueue(_message.Message):
    __slots__ = ("id", "type", "replicas", "arguments")
    ID_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    type: str
    replicas: int
    arguments: bytes
    def __init__(self, id: _Optional[int] = ..., type: _Optional[str] = ..., replicas: _Optional[int] = ..., arguments: _Optional[bytes] = ...) -> None: ...

class UndeleteQueue(_message.Message):
    __slots__ = ("id", "name", "without_bindings")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_BINDINGS_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    without_bindings: bool
    def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., without_bindings: _Optional[bool] = ...) -> None: ...

class Deletion(_message.Message):
    __slots__ = ("remains", "until_ms", "bindings", "settings")
    REMAINS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    BINDINGS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    remains: _undo_pb2.Remains
    until_ms: int
    bindings: _containers.RepeatedCompositeFieldContainer[Binding]
    settings: _settings_pb2.Settings
    def __init__(self, remains: _Optional[_Union[_undo_pb2.Remains, _Mapping]] = ..., until_ms: _Optional[int] = ..., bindings: _Optional[_Iterable[_Union[Binding, _Mapping]]] = ..., settings: _Optional[_Union[_settings_pb2.Settings, _Mapping]] = ...) -> None: ...

class Exchange(_message.Message):
    __slots__ = ("vhost", "name", "type", "durable", "auto_delete", "internal", "arguments")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    AUTO_DELETE_FIELD_NUMBER: _ClassVar[int]
    INTERNAL_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    name: str
    type: str
    durable: bool
    auto_delete: bool
    internal: bool
    arguments: bytes
    def __init__(self, vhost: _Optional[str] = ..., name: _Optional[str] = ..., type: _Optional[str] = ..., durable: _Optional[bool] = ..., auto_delete: _Optional[bool] = ..., internal: _Optional[bool] = ..., arguments: _Optional[bytes] = ...) -> None: ...

class DeleteExchange(_message.Message):
    __slots__ = ("vhost", "name", "if_unused")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IF_UNUSED_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    name: str
    if_unused: bool
    def __init__(self, vhost: _Optional[str] = ..., name: _Optional[str] = ..., if_unused: _Optional[bool] = ...) -> None: ...

class Binding(_message.Message):
    __slots__ = ("vhost", "source", "destination", "to_exchange", "key", "arguments")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    TO_EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    source: str
    destination: str
    to_exchange: bool
    key: bytes
    arguments: bytes
    def __init__(self, vhost: _Optional[str] = ..., source: _Optional[str] = ..., destination: _Optional[str] = ..., to_exchange: _Optional[bool] = ..., key: _Optional[bytes] = ..., arguments: _Optional[bytes] = ...) -> None: ...

class VHost(_message.Message):
    __slots__ = ("name", "description", "tags", "default_queue_type", "protected", "tracing")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_QUEUE_TYPE_FIELD_NUMBER: _ClassVar[int]
    PROTECTED_FIELD_NUMBER: _ClassVar[int]
    TRACING_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    tags: Tags
    default_queue_type: str
    protected: bool
    tracing: bool
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., tags: _Optional[_Union[Tags, _Mapping]] = ..., default_queue_type: _Optional[str] = ..., protected: _Optional[bool] = ..., tracing: _Optional[bool] = ...) -> None: ...

class User(_message.Message):
    __slots__ = ("name", "password_hash", "algorithm", "tags")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PASSWORD_HASH_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    password_hash: str
    algorithm: str
    tags: Tags
    def __init__(self, name: _Optional[str] = ..., password_hash: _Optional[str] = ..., algorithm: _Optional[str] = ..., tags: _Optional[_Union[Tags, _Mapping]] = ...) -> None: ...

class EndSession(_message.Message):
    __slots__ = ("user", "id", "expires_at", "now")
    USER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    NOW_FIELD_NUMBER: _ClassVar[int]
    user: str
    id: str
    expires_at: int
    now: int
    def __init__(self, user: _Optional[str] = ..., id: _Optional[str] = ..., expires_at: _Optional[int] = ..., now: _Optional[int] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("name", "limits")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    name: str
    limits: _containers.ScalarMap[str, int]
    def __init__(self, name: _Optional[str] = ..., limits: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Permission(_message.Message):
    __slots__ = ("vhost", "user", "configure", "write", "read")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    CONFIGURE_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    user: str
    configure: str
    write: str
    read: str
    def __init__(self, vhost: _Optional[str] = ..., user: _Optional[str] = ..., configure: _Optional[str] = ..., write: _Optional[str] = ..., read: _Optional[str] = ...) -> None: ...

class TopicPermission(_message.Message):
    __slots__ = ("vhost", "user", "exchange", "write", "read")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    user: str
    exchange: str
    write: str
    read: str
    def __init__(self, vhost: _Optional[str] = ..., user: _Optional[str] = ..., exchange: _Optional[str] = ..., write: _Optional[str] = ..., read: _Optional[str] = ...) -> None: ...

class Policy(_message.Message):
    __slots__ = ("vhost", "name", "operator", "pattern", "apply_to", "priority", "definition_json")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    APPLY_TO_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_JSON_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    name: str
    operator: bool
    pattern: str
    apply_to: str
    priority: int
    definition_json: str
    def __init__(self, vhost: _Optional[str] = ..., name: _Optional[str] = ..., operator: _Optional[bool] = ..., pattern: _Optional[str] = ..., apply_to: _Optional[str] = ..., priority: _Optional[int] = ..., definition_json: _Optional[str] = ...) -> None: ...

class Parameter(_message.Message):
    __slots__ = ("vhost", "component", "name", "value_json", "paused")
    VHOST_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    vhost: str
    component: str
    name: str
    value_json: str
    paused: bool
    def __init__(self, vhost: _Optional[str] = ..., component: _Optional[str] = ..., name: _Optional[str] = ..., value_json: _Optional[str] = ..., paused: _Optional[bool] = ...) -> None: ...

class GlobalParameter(_message.Message):
    __slots__ = ("name", "value_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    value_json: str
    def __init__(self, name: _Optional[str] = ..., value_json: _Optional[str] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("seeded", "next_queue_id", "nodes", "removed_directories", "accounts", "global_parameters", "hosts", "queues", "given_up", "deleted_empty", "audit", "level")
    class Node(_message.Message):
        __slots__ = ("name", "address", "directory_id", "boot", "draining", "token", "sequence", "former_tokens", "leaving", "zone", "workers")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        DIRECTORY_ID_FIELD_NUMBER: _ClassVar[int]
        BOOT_FIELD_NUMBER: _ClassVar[int]
        DRAINING_FIELD_NUMBER: _ClassVar[int]
        TOKEN_FIELD_NUMBER: _ClassVar[int]
        SEQUENCE_FIELD_NUMBER: _ClassVar[int]
        FORMER_TOKENS_FIELD_NUMBER: _ClassVar[int]
        LEAVING_FIELD_NUMBER: _ClassVar[int]
        ZONE_FIELD_NUMBER: _ClassVar[int]
        WORKERS_FIELD_NUMBER: _ClassVar[int]
        name: str
        address: str
        directory_id: int
        boot: int
        draining: bool
        token: int
        sequence: int
        former_tokens: _containers.RepeatedScalarFieldContainer[int]
        leaving: bool
        zone: str
        workers: int
        def __init__(self, name: _Optional[str] = ..., address: _Optional[str] = ..., directory_id: _Optional[int] = ..., boot: _Optional[int] = ..., draining: _Optional[bool] = ..., token: _Optional[int] = ..., sequence: _Optional[int] = ..., former_tokens: _Optional[_Iterable[int]] = ..., leaving: _Optional[bool] = ..., zone: _Optional[str] = ..., workers: _Optional[int] = ...) -> None: ...
    class Layout(_message.Message):
        __slots__ = ("assigned_nodes", "holders", "invited", "kept", "barred", "move", "heir")
        ASSIGNED_NODES_FIELD_NUMBER: _ClassVar[int]
        HOLDERS_FIELD_NUMBER: _ClassVar[int]
        INVITED_FIELD_NUMBER: _ClassVar[int]
        KEPT_FIELD_NUMBER: _ClassVar[int]
        BARRED_FIELD_NUMBER: _ClassVar[int]
        MOVE_FIELD_NUMBER: _ClassVar[int]
        HEIR_FIELD_NUMBER: _ClassVar[int]
        assigned_nodes: _containers.RepeatedScalarFieldContainer[str]
        holders: _containers.RepeatedScalarFieldContainer[str]
        invited: _containers.RepeatedScalarFieldContainer[str]
        kept: _containers.RepeatedScalarFieldContainer[str]
        barred: _containers.RepeatedScalarFieldContainer[str]
        move: int
        heir: str
        def __init__(self, assigned_nodes: _Optional[_Iterable[str]] = ..., holders: _Optional[_Iterable[str]] = ..., invited: _Optional[_Iterable[str]] = ..., kept: _Optional[_Iterable[str]] = ..., barred: _Optional[_Iterable[str]] = ..., move: _Optional[int] = ..., heir: _Optional[str] = ...) -> None: ...
    class Founder(_message.Message):
        __slots__ = ("node", "directory_id")
        NODE_FIELD_NUMBER: _ClassVar[int]
        DIRECTORY_ID_FIELD_NUMBER: _ClassVar[int]
        node: str
        directory_id: int
        def __init__(self, node: _Optional[str] = ..., directory_id: _Optional[int] = ...) -> None: ...
    class Form(_message.Message):
        __slots__ = ("type", "arguments")
        TYPE_FIELD_NUMBER: _ClassVar[int]
        ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
        type: str
        arguments: bytes
        def __init__(self, type: _Optional[str] = ..., arguments: _Optional[bytes] = ...) -> None: ...
    class Queue(_message.Message):
        __slots__ = ("id", "vhost", "name", "type", "durable", "auto_delete", "owner", "arguments", "replicated", "chosen_replicas", "former", "delays_for", "founders", "founding_settings", "settings_version", "layout", "revivals", "deletion")
        ID_FIELD_NUMBER: _ClassVar[int]
        VHOST_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        DURABLE_FIELD_NUMBER: _ClassVar[int]
        AUTO_DELETE_FIELD_NUMBER: _ClassVar[int]
        OWNER_FIELD_NUMBER: _ClassVar[int]
        ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
        REPLICATED_FIELD_NUMBER: _ClassVar[int]
        CHOSEN_REPLICAS_FIELD_NUMBER: _ClassVar[int]
        FORMER_FIELD_NUMBER: _ClassVar[int]
        DELAYS_FOR_FIELD_NUMBER: _ClassVar[int]
        FOUNDERS_FIELD_NUMBER: _ClassVar[int]
        FOUNDING_SETTINGS_FIELD_NUMBER: _ClassVar[int]
        SETTINGS_VERSION_FIELD_NUMBER: _ClassVar[int]
        LAYOUT_FIELD_NUMBER: _ClassVar[int]
        REVIVALS_FIELD_NUMBER: _ClassVar[int]
        DELETION_FIELD_NUMBER: _ClassVar[int]
        id: int
        vhost: str
        name: str
        type: str
        durable: bool
        auto_delete: bool
        owner: Owner
        arguments: bytes
        replicated: bool
        chosen_replicas: int
        former: _containers.RepeatedCompositeFieldContainer[Snapshot.Form]
        delays_for: str
        founders: _containers.RepeatedCompositeFieldContainer[Snapshot.Founder]
        founding_settings: _settings_pb2.Settings
        settings_version: int
        layout: Snapshot.Layout
        revivals: int
        deletion: Deletion
        def __init__(self, id: _Optional[int] = ..., vhost: _Optional[str] = ..., name: _Optional[str] = ..., type: _Optional[str] = ..., durable: _Optional[bool] = ..., auto_delete: _Optional[bool] = ..., owner: _Optional[_Union[Owner, _Mapping]] = ..., arguments: _Optional[bytes] = ..., replicated: _Optional[bool] = ..., chosen_replicas: _Optional[int] = ..., former: _Optional[_Iterable[_Union[Snapshot.Form, _Mapping]]] = ..., delays_for: _Optional[str] = ..., founders: _Optional[_Iterable[_Union[Snapshot.Founder, _Mapping]]] = ..., founding_settings: _Optional[_Union[_settings_pb2.Settings, _Mapping]] = ..., settings_version: _Optional[int] = ..., layout: _Optional[_Union[Snapshot.Layout, _Mapping]] = ..., revivals: _Optional[int] = ..., deletion: _Optional[_Union[Deletion, _Mapping]] = ...) -> None: ...
    class Account(_message.Message):
        __slots__ = ("user", "limits", "session_epoch", "ended_sessions")
        class LimitsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        class EndedSessionsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        USER_FIELD_NUMBER: _ClassVar[int]
        LIMITS_FIELD_NUMBER: _ClassVar[int]
        SESSION_EPOCH_FIELD_NUMBER: _ClassVar[int]
        ENDED_SESSIONS_FIELD_NUMBER: _ClassVar[int]
        user: User
        limits: _containers.ScalarMap[str, int]
        session_epoch: int
        ended_sessions: _containers.ScalarMap[str, int]
        def __init__(self, user: _Optional[_Union[User, _Mapping]] = ..., limits: _Optional[_Mapping[str, int]] = ..., session_epoch: _Optional[int] = ..., ended_sessions: _Optional[_Mapping[str, int]] = ...) -> None: ...
    class Host(_message.Message):
        __slots__ = ("vhost", "id", "limits", "permissions", "topic_permissions", "policies", "parameters", "exchanges", "bindings")
        class LimitsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        VHOST_FIELD_NUMBER: _ClassVar[int]
        ID_FIELD_NUMBER: _ClassVar[int]
        LIMITS_FIELD_NUMBER: _ClassVar[int]
        PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
        TOPIC_PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
        POLICIES_FIELD_NUMBER: _ClassVar[int]
        PARAMETERS_FIELD_NUMBER: _ClassVar[int]
        EXCHANGES_FIELD_NUMBER: _ClassVar[int]
        BINDINGS_FIELD_NUMBER: _ClassVar[int]
        vhost: VHost
        id: int
        limits: _containers.ScalarMap[str, int]
        permissions: _containers.RepeatedCompositeFieldContainer[Permission]
        topic_permissions: _containers.RepeatedCompositeFieldContainer[TopicPermission]
        policies: _containers.RepeatedCompositeFieldContainer[Policy]
        parameters: _containers.RepeatedCompositeFieldContainer[Parameter]
        exchanges: _containers.RepeatedCompositeFieldContainer[Exchange]
        bindings: _containers.RepeatedCompositeFieldContainer[Binding]
        def __init__(self, vhost: _Optional[_Union[VHost, _Mapping]] = ..., id: _Optional[int] = ..., limits: _Optional[_Mapping[str, int]] = ..., permissions: _Optional[_Iterable[_Union[Permission, _Mapping]]] = ..., topic_permissions: _Optional[_Iterable[_Union[TopicPermission, _Mapping]]] = ..., policies: _Optional[_Iterable[_Union[Policy, _Mapping]]] = ..., parameters: _Optional[_Iterable[_Union[Parameter, _Mapping]]] = ..., exchanges: _Optional[_Iterable[_Union[Exchange, _Mapping]]] = ..., bindings: _Optional[_Iterable[_Union[Binding, _Mapping]]] = ...) -> None: ...
    SEEDED_FIELD_NUMBER: _ClassVar[int]
    NEXT_QUEUE_ID_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    REMOVED_DIRECTORIES_FIELD_NUMBER: _ClassVar[int]
    ACCOUNTS_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    QUEUES_FIELD_NUMBER: _ClassVar[int]
    GIVEN_UP_FIELD_NUMBER: _ClassVar[int]
    DELETED_EMPTY_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    seeded: bool
    next_queue_id: int
    nodes: _containers.RepeatedCompositeFieldContainer[Snapshot.Node]
    removed_directories: _containers.RepeatedScalarFieldContainer[int]
    accounts: _containers.RepeatedCompositeFieldContainer[Snapshot.Account]
    global_parameters: _containers.RepeatedCompositeFieldContainer[GlobalParameter]
    hosts: _containers.RepeatedCompositeFieldContainer[Snapshot.Host]
    queues: _containers.RepeatedCompositeFieldContainer[Snapshot.Queue]
    given_up: _containers.RepeatedCompositeFieldContainer[Snapshot.Queue]
    deleted_empty: _containers.RepeatedCompositeFieldContainer[Snapshot.Queue]
    audit: _history_pb2.AuditState
    level: int
    def __init__(self, seeded: _Optional[bool] = ..., next_queue_id: _Optional[int] = ..., nodes: _Optional[_Iterable[_Union[Snapshot.Node, _Mapping]]] = ..., removed_directories: _Optional[_Iterable[int]] = ..., accounts: _Optional[_Iterable[_Union[Snapshot.Account, _Mapping]]] = ..., global_parameters: _Optional[_Iterable[_Union[GlobalParameter, _Mapping]]] = ..., hosts: _Optional[_Iterable[_Union[Snapshot.Host, _Mapping]]] = ..., queues: _Optional[_Iterable[_Union[Snapshot.Queue, _Mapping]]] = ..., given_up: _Optional[_Iterable[_Union[Snapshot.Queue, _Mapping]]] = ..., deleted_empty: _Optional[_Iterable[_Union[Snapshot.Queue, _Mapping]]] = ..., audit: _Optional[_Union[_history_pb2.AuditState, _Mapping]] = ..., level: _Optional[int] = ...) -> None: ...
