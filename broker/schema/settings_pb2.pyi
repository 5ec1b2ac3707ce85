from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Settings(_message.Message):
    __slots__ = ("level", "replicas", "unreplicated", "quorum", "auto_delete", "expires_ms", "message_ttl_ms", "max_length", "max_length_bytes", "overflow", "max_priority", "default_priority", "dead_letter_exchange", "dead_letter_routing_key", "dead_letter_at_least_once", "delivery_limit", "delivery_limit_is_default", "order_key", "single_active_consumer", "consumer_timeout_ms", "consumer_disconnected_timeout_ms", "retry", "retry_min_ms", "retry_max_ms", "retry_multiplier", "deduplicate", "deduplication_ttl_ms", "deduplication_size", "deduplication_keeps_ttl", "max_age_ms", "delays_for_exchange", "undo_ms", "is_deleted", "revivals")
    class Overflow(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DROP_HEAD: _ClassVar[Settings.Overflow]
        REJECT_PUBLISH: _ClassVar[Settings.Overflow]
        REJECT_PUBLISH_DLX: _ClassVar[Settings.Overflow]
    DROP_HEAD: Settings.Overflow
    REJECT_PUBLISH: Settings.Overflow
    REJECT_PUBLISH_DLX: Settings.Overflow
    class Retry(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DISABLED: _ClassVar[Settings.Retry]
        ALL: _ClassVar[Settings.Retry]
        FAILED: _ClassVar[Settings.Retry]
        RETURNED: _ClassVar[Settings.Retry]
    DISABLED: Settings.Retry
    ALL: Settings.Retry
    FAILED: Settings.Retry
    RETURNED: Settings.Retry
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    UNREPLICATED_FIELD_NUMBER: _ClassVar[int]
    QUORUM_FIELD_NUMBER: _ClassVar[int]
    AUTO_DELETE_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_MS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_TTL_MS_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_BYTES_FIELD_NUMBER: _ClassVar[int]
    OVERFLOW_FIELD_NUMBER: _ClassVar[int]
    MAX_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTER_EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTER_ROUTING_KEY_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTER_AT_LEAST_ONCE_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_LIMIT_IS_DEFAULT_FIELD_NUMBER: _ClassVar[int]
    ORDER_KEY_FIELD_NUMBER: _ClassVar[int]
    SINGLE_ACTIVE_CONSUMER_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_DISCONNECTED_TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    RETRY_MIN_MS_FIELD_NUMBER: _ClassVar[int]
    RETRY_MAX_MS_FIELD_NUMBER: _ClassVar[int]
    RETRY_MULTIPLIER_FIELD_NUMBER: _ClassVar[int]
    DEDUPLICATE_FIELD_NUMBER: _ClassVar[int]
    DEDUPLICATION_TTL_MS_FIELD_NUMBER: _ClassVar[int]
    DEDUPLICATION_SIZE_FIELD_NUMBER: _ClassVar[int]
    DEDUPLICATION_KEEPS_TTL_FIELD_NUMBER: _ClassVar[int]
    MAX_AGE_MS_FIELD_NUMBER: _ClassVar[int]
    DELAYS_FOR_EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    UNDO_MS_FIELD_NUMBER: _ClassVar[int]
    IS_DELETED_FIELD_NUMBER: _ClassVar[int]
    REVIVALS_FIELD_NUMBER: _ClassVar[int]
    level: int
    replicas: int
    unreplicated: bool
    quorum: bool
    auto_delete: bool
    expires_ms: int
    message_ttl_ms: int
    max_length: int
    max_length_bytes: int
    overflow: Settings.Overflow
    max_priority: int
    default_priority: int
    dead_letter_exchange: str
    dead_letter_routing_key: bytes
    dead_letter_at_least_once: bool
    delivery_limit: int
    delivery_limit_is_default: bool
    order_key: str
    single_active_consumer: bool
    consumer_timeout_ms: int
    consumer_disconnected_timeout_ms: int
    retry: Settings.Retry
    retry_min_ms: int
    retry_max_ms: int
    retry_multiplier: float
    deduplicate: bool
    deduplication_ttl_ms: int
    deduplication_size: int
    deduplication_keeps_ttl: bool
    max_age_ms: int
    delays_for_exchange: str
    undo_ms: int
    is_deleted: bool
    revivals: int
    def __init__(self, level: _Optional[int] = ..., replicas: _Optional[int] = ..., unreplicated: _Optional[bool] = ..., quorum: _Optional[bool] = ..., auto_delete: _Optional[bool] = ..., expires_ms: _Optional[int] = ..., message_ttl_ms: _Optional[int] = ..., max_length: _Optional[int] = ..., max_length_bytes: _Optional[int] = ..., overflow: _Optional[_Union[Settings.Overflow, str]] = ..., max_priority: _Optional[int] = ..., default_priority: _Optional[int] = ..., dead_letter_exchange: _Optional[str] = ..., dead_letter_routing_key: _Optional[bytes] = ..., dead_letter_at_least_once: _Optional[bool] = ..., delivery_limit: _Optional[int] = ..., delivery_limit_is_default: _Optional[bool] = ..., order_key: _Optional[str] = ..., single_active_consumer: _Optional[bool] = ..., consumer_timeout_ms: _Optional[int] = ..., consumer_disconnected_timeout_ms: _Optional[int] = ..., retry: _Optional[_Union[Settings.Retry, str]] = ..., retry_min_ms: _Optional[int] = ..., retry_max_ms: _Optional[int] = ..., retry_multiplier: _Optional[float] = ..., deduplicate: _Optional[bool] = ..., deduplication_ttl_ms: _Optional[int] = ..., deduplication_size: _Optional[int] = ..., deduplication_keeps_ttl: _Optional[bool] = ..., max_age_ms: _Optional[int] = ..., delays_for_exchange: _Optional[str] = ..., undo_ms: _Optional[int] = ..., is_deleted: _Optional[bool] = ..., revivals: _Optional[int] = ...) -> None: ...
