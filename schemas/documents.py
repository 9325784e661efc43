"""Generate the JSON Schema, Avro and AsyncAPI documents from the record types.

`python -m wattsift.schemas.documents docs/schemas` regenerates the published files.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from .avro import build_avro_schema
from .channels import CHANNELS, RECORD_TYPES
from .topics import Topic

_JSON_SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


class _AsyncApiChannel(NamedTuple):
    topic: Topic
    message_name: str
    message: dict[str, Any]
    action: str
    """The AsyncAPI operation action: "send" or "receive"."""


def generate_documents() -> dict[str, bytes]:
    """Return the content of each document, by file name."""
    documents: dict[str, Any] = {}
    for topic, record_type in RECORD_TYPES.items():
        documents[f"{topic}.schema.json"] = {"$schema": _JSON_SCHEMA_DIALECT, **msgspec.json.schema(record_type)}
        documents[f"{topic}.avsc"] = build_avro_schema(record_type)
    documents["asyncapi.json"] = _build_asyncapi_document()
    return {name: msgspec.json.format(msgspec.json.encode(document)) + b"\n" for name, document in documents.items()}


def _build_asyncapi_document() -> dict[str, Any]:
    payload_schemas, component_schemas = msgspec.json.schema_components(
        RECORD_TYPES.values(), ref_template="#/components/schemas/{name}"
    )
    channels = [
        _AsyncApiChannel(topic, record_type.__name__, {"payload": payload_schema}, action)
        for (topic, (record_type, action)), payload_schema in zip(CHANNELS.items(), payload_schemas, strict=True)
    ]
    frame_message = {"contentType": "application/octet-stream", "description": "A binary frame: see docs/waveforms.md."}
    channels.append(_AsyncApiChannel(Topic.METER_SAMPLES, "Frame", frame_message, "receive"))
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "wattsift",
            "version": "1",
            "description": "Read outputs with isolation.level=read_committed.",
        },
        "defaultContentType": "application/json",
        "channels": {
            topic.value: {"address": topic.value, "messages": {message_name: message}}
            for topic, message_name, message, _ in channels
        },
        "operations": {
            f"{action}-{topic}": {"action": action, "channel": {"$ref": f"#/channels/{topic}"}}
            for topic, _, _, action in channels
        },
        "components": {"schemas": component_schemas},
    }


if __name__ == "__main__":
    for file_name, content in generate_documents().items():
        Path(sys.argv[1], file_name).write_bytes(content)
