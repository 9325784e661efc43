"""A mock Schema Registry on loopback that follows Confluent's API reference, with Confluent's own client attached."""

import json
import threading
from base64 import b64encode
from contextlib import contextmanager
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from wattsift.streams.serde import schema_registry

CREDENTIALS = "ops:hunter2/@"
FIRST_SCHEMA_ID = 300
DISCONNECT = "disconnect"
"""A `forced_response` that closes the connection without a response."""
TIMESTAMP_MILLIS_TYPE = {"type": "long", "logicalType": "timestamp-millis"}

_SERIALIZATION_CONTEXT = SerializationContext("external-topic", MessageField.VALUE)
_UNKNOWN_SUBJECT = (404, {"error_code": 40401})
_UNKNOWN_SCHEMA = (404, {"error_code": 40403})


def make_record_schema(name="Reading", **field_types):
    fields = [{"name": field_name, "type": field_type} for field_name, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def make_reading_schema(**field_types):
    """Return the schema of a reading with three fields, with `field_types` replacing or following them."""
    default_types = {"meter_id": "string", "timestamp": TIMESTAMP_MILLIS_TYPE, "power_w": "double"}
    return make_record_schema(**default_types | field_types)


class _RegistryRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        content_length = int(self.headers["Content-Length"] or 0)
        request_body = json.loads(self.rfile.read(content_length) or "null")
        self.server.request_paths.append(self.path)
        if self.server.forced_response == DISCONNECT:
            return
        status, response_body = self._build_response(request_body)
        content = json.dumps(response_body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def _build_response(self, request_body):
        if self.headers["Authorization"] != f"Basic {b64encode(CREDENTIALS.encode()).decode()}":
            return 401, {"error_code": 401}
        path = self.path.partition("?")[0]
        path_segments = [unquote(segment) for segment in path.split("/")[1:]]
        return self.server.forced_response or self.server.route_request(path_segments, request_body)

    def log_message(self, *_):
        pass


class MockSchemaRegistry(ThreadingHTTPServer):
    """An in-memory registry. If `forced_response` is a (status, body) pair or DISCONNECT, every request gets it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RegistryRequestHandler)
        self.schemas = {}
        self.subjects = {}
        self.incompatible_subjects = set()
        self.request_paths = []
        self.forced_response = None
        self.url = f"http://ops:hunter2%2F%40@127.0.0.1:{self.server_port}"

    @cached_property
    def confluent_client(self):
        url = f"http://127.0.0.1:{self.server_port}"
        return SchemaRegistryClient({"url": url, "basic.auth.user.info": CREDENTIALS})

    def route_request(self, path_segments, body):
        """Return the status and the body of the response."""
        match path_segments:
            case ["schemas", "types"]:
                return 200, ["AVRO"]
            case ["schemas", "ids", schema_id]:
                return (200, self.schemas[int(schema_id)]) if int(schema_id) in self.schemas else _UNKNOWN_SCHEMA
            case ["subjects", subject, "versions"] if subject in self.incompatible_subjects:
                return 409, {"error_code": 409}
            case ["subjects", subject, "versions"]:
                schema_id = self.register_schema(body)
                self.subjects.setdefault(subject, []).append(schema_id)
                return 200, {"id": schema_id}
            case ["subjects", subject, *_] | ["compatibility", _, subject, *_] if subject not in self.subjects:
                return _UNKNOWN_SUBJECT
            case ["subjects", subject]:
                matching_ids = [schema_id for schema_id in self.subjects[subject] if self.schemas[schema_id] == body]
                return (200, {"id": matching_ids[0]}) if matching_ids else _UNKNOWN_SCHEMA
            case ["subjects", subject, "versions", version]:
                return 200, self.schemas[self.subjects[subject][int(version) - 1]]
            case ["compatibility", "subjects", subject, "versions", "latest"]:
                return 200, {"is_compatible": subject not in self.incompatible_subjects}
        return 404, {"error_code": 404}

    def register_schema(self, entry):
        """Return the id of `entry`, which is the body of a registration request. A new entry gets the next id."""
        for schema_id, registered_entry in self.schemas.items():
            if registered_entry == entry:
                return schema_id
        schema_id = FIRST_SCHEMA_ID + len(self.schemas)
        self.schemas[schema_id] = entry
        return schema_id

    def make_wire_header(self, schema, **entry_fields):
        """Register `schema`, and return the magic byte and the schema id that precede its records."""
        return b"\0" + self.register_schema({"schema": json.dumps(schema), **entry_fields}).to_bytes(4)

    def create_serializer(self, schema):
        """Return a function that encodes a record of `schema` with Confluent's serializer."""
        serializer = AvroSerializer(self.confluent_client, json.dumps(schema))
        return lambda record: serializer(record, _SERIALIZATION_CONTEXT)

    def deserialize_value(self, value):
        """Decode `value` with Confluent's deserializer."""
        return AvroDeserializer(self.confluent_client)(value, _SERIALIZATION_CONTEXT)


@contextmanager
def run_mock_registry(ssl_context=None):
    # An earlier registry may have had the same port, and its cached client would still contain its schemas.
    schema_registry._get_cached_client.cache_clear()
    with MockSchemaRegistry() as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
