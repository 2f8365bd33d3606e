"""Moves NumPy arrays in and out of repeated fields at the speed of a memory copy."""

from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from epsilond.values.arrays import Vector

# A packed field of these types is exactly the bytes of a little-endian array.
DTYPES: dict[int, np.dtype[Any]] = {
    FieldDescriptor.TYPE_DOUBLE: np.dtype("<f8"),
    FieldDescriptor.TYPE_SFIXED64: np.dtype("<i8"),
    FieldDescriptor.TYPE_SFIXED32: np.dtype("<i4"),
}
_LENGTH_DELIMITED = 2


def write(message: Message, field: FieldDescriptor, values: Vector) -> None:
    data = np.ascontiguousarray(values, DTYPES[field.type]).data
    tag = _varint(field.number << 3 | _LENGTH_DELIMITED)
    message.MergeFromString(b"".join((tag, _varint(data.nbytes), data)))


def read(message: Message, field: FieldDescriptor) -> Vector:
    return np.array(getattr(message, field.name), DTYPES[field.type])


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)
