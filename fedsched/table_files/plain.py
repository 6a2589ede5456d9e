"""The plain Arrow types that every component handles, and casts to them."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

PLAIN = {
    **dict.fromkeys((pa.large_string().id, pa.string_view().id), pa.string()),
    **dict.fromkeys((pa.large_binary().id, pa.binary_view().id), pa.binary()),
    pa.float16().id: pa.float32(),
}


def plain_type(kind: pa.DataType) -> pa.DataType:
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType):
        return pa.list_(kind.value_field.with_type(plain_type(kind.value_type)))
    if types.is_struct(kind):
        return pa.struct([field.with_type(plain_type(field.type)) for field in kind])
    if types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    if isinstance(kind, pa.UuidType):
        return pa.string()
    return PLAIN.get(kind.id, kind)


def as_plain(column: pa.Array) -> pa.Array:
    kind = plain_type(column.type)
    if column.type == kind:
        return column
    if types.is_dictionary(column.type):
        return as_plain(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(column.type):
        return as_plain(pc.run_end_decode(column))
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], kind)
    return pa.array(column.to_pylist(), kind) if types.is_nested(kind) else column.cast(kind)


def longest_entry(column: pa.Array) -> int:
    """The bytes that one value can take once its dictionary is decoded; 0 if there is no dictionary of text."""
    if types.is_struct(column.type):
        return sum(map(longest_entry, column.flatten()))
    if types.is_nested(column.type) and hasattr(column, "values"):
        return longest_entry(column.values)
    if types.is_dictionary(column.type) and plain_type(column.type) in (pa.string(), pa.binary()):
        return int(pc.max(pc.binary_length(as_plain(column.dictionary))).as_py() or 0)
    return 0
