from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Selector(_message.Message):
    __slots__ = ("service", "min_version", "version", "labels", "record", "max_stale")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    MIN_VERSION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    MAX_STALE_FIELD_NUMBER: _ClassVar[int]
    service: str
    min_version: str
    version: str
    labels: _containers.ScalarMap[str, str]
    record: bool
    max_stale: str
    def __init__(self, service: _Optional[str] = ..., min_version: _Optional[str] = ..., version: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., record: bool = ..., max_stale: _Optional[str] = ...) -> None: ...

class Instance(_message.Message):
    __slots__ = ("key", "address", "id", "version", "state", "labels", "held", "record", "weight", "priority", "canary")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CANARY_FIELD_NUMBER: _ClassVar[int]
    key: str
    address: str
    id: str
    version: str
    state: str
    labels: _containers.ScalarMap[str, str]
    held: bool
    record: str
    weight: int
    priority: int
    canary: bool
    def __init__(self, key: _Optional[str] = ..., address: _Optional[str] = ..., id: _Optional[str] = ..., version: _Optional[str] = ..., state: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., held: bool = ..., record: _Optional[str] = ..., weight: _Optional[int] = ..., priority: _Optional[int] = ..., canary: bool = ...) -> None: ...

class Canary(_message.Message):
    __slots__ = ("version", "percent")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PERCENT_FIELD_NUMBER: _ClassVar[int]
    version: str
    percent: float
    def __init__(self, version: _Optional[str] = ..., percent: _Optional[float] = ...) -> None: ...

class AddressSet(_message.Message):
    __slots__ = ("service", "version", "digest", "revision", "stale", "age_seconds", "fallback", "instances", "canary", "selector", "delta", "removed")
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    INSTANCES_FIELD_NUMBER: _ClassVar[int]
    CANARY_FIELD_NUMBER: _ClassVar[int]
    SELECTOR_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    service: str
    version: int
    digest: str
    revision: int
    stale: bool
    age_seconds: float
    fallback: bool
    instances: _containers.RepeatedCompositeFieldContainer[Instance]
    canary: Canary
    selector: int
    delta: bool
    removed: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, service: _Optional[str] = ..., version: _Optional[int] = ..., digest: _Optional[str] = ..., revision: _Optional[int] = ..., stale: bool = ..., age_seconds: _Optional[float] = ..., fallback: bool = ..., instances: _Optional[_Iterable[_Union[Instance, _Mapping]]] = ..., canary: _Optional[_Union[Canary, _Mapping]] = ..., selector: _Optional[int] = ..., delta: bool = ..., removed: _Optional[_Iterable[str]] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("selectors", "deltas")
    SELECTORS_FIELD_NUMBER: _ClassVar[int]
    DELTAS_FIELD_NUMBER: _ClassVar[int]
    selectors: _containers.RepeatedCompositeFieldContainer[Selector]
    deltas: bool
    def __init__(self, selectors: _Optional[_Iterable[_Union[Selector, _Mapping]]] = ..., deltas: bool = ...) -> None: ...

class WatchResponse(_message.Message):
    __slots__ = ("sets", "more")
    SETS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    sets: _containers.RepeatedCompositeFieldContainer[AddressSet]
    more: bool
    def __init__(self, sets: _Optional[_Iterable[_Union[AddressSet, _Mapping]]] = ..., more: bool = ...) -> None: ...
