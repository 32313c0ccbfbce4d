"""Reads the metadata that `pas-train export` writes in an ONNX file, without an ONNX library."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from pas_store.images.framing import Framing
from pas_store.utils.errors import PasError

_METADATA_KEY = b"pas"
_VERSION = 1

# Field numbers in onnx.proto: of ModelProto, then of StringStringEntryProto.
_METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2
_VARINT, _LENGTH_DELIMITED = 0, 2  # The only protobuf wire types in those two messages.


@dataclass(frozen=True)
class ModelMetadata:
    """The digest of an exported model, the framing of its input and the width of its output."""

    digest: str
    framing: Framing
    width: int


def read_metadata(content: bytes) -> ModelMetadata:
    """Parse the metadata of the ONNX file `content`. Raise `PasError` if it is not a PAS export."""
    try:
        entries = [
            dict(_parse_fields(value))
            for number, value in _parse_fields(memoryview(content))
            if number == _METADATA_FIELD
        ]
        (text,) = (entry[_VALUE_FIELD] for entry in entries if entry[_KEY_FIELD] == _METADATA_KEY)
        fields = json.loads(bytes(text))
        if (version := fields["version"]) <= _VERSION:
            return ModelMetadata(fields["digest"], Framing(**fields["framing"]), fields["width"])
    except (ValueError, LookupError, TypeError) as error:
        raise PasError(
            "The model is not a complete ONNX file with PAS metadata. Create one with "
            "`pas-train export --out model.onnx`."
        ) from error
    raise PasError(
        f"The ONNX model has format version {version}, and this release reads up to version "
        f"{_VERSION}. Upgrade PAS to open it."
    )


def read_model_digest(content: bytes) -> str:
    """Return the model digest in the metadata of the ONNX file `content`."""
    return read_metadata(content).digest


def _parse_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and the payload of each length-delimited field of a protobuf `message`."""
    offset = 0
    while offset < len(message):
        tag, offset = _parse_varint(message, offset)
        value, offset = _parse_varint(message, offset)
        number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_DELIMITED and offset + value <= len(message):
            yield number, message[offset : offset + value]
            offset += value
        elif wire_type != _VARINT:
            raise ValueError(f"Field {number} is truncated or has an unexpected wire type.")


def _parse_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Return the varint at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"The varint at offset {offset} is not terminated.")
