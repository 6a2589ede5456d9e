"""Turns the content of Flower's messages into values that a step can send, and back.

Flower's own format is a protocol buffer, which would copy every array twice more and cannot exceed 2 GB.
"""

from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

SERVER, CLIENT = "server", "client"
# The names of the step's messages. An instruction of None ends the run.
INSTRUCTION, REPLY = "instruction", "reply"


def pack(content: RecordDict) -> dict[str, Any]:
    return {name: _pack_record(record) for name, record in content.items()}


def unpack(packed: dict[str, Any]) -> RecordDict:
    return RecordDict({name: _unpack_record(*record) for name, record in packed.items()})


def _pack_record(record: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(record, ArrayRecord):
        return "arrays", {key: (one.dtype, one.shape, one.stype, one.data) for key, one in record.items()}
    return "metrics" if isinstance(record, MetricRecord) else "config", dict(record)


def _unpack_record(kind: str, items: dict[str, Any]) -> Any:
    if kind == "arrays":
        return ArrayRecord(
            {
                key: Array(dtype, tuple(shape), stype, data)
                for key, (dtype, shape, stype, data) in items.items()
            }
        )
    return MetricRecord(items) if kind == "metrics" else ConfigRecord(items)
