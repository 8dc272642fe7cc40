"""A Schema Registry on loopback that knows two requests: register a schema, and fetch one by its id."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from uuid import uuid4

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

_CONTEXT = SerializationContext("topic", MessageField.VALUE)
_BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


class MockRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{uuid4().hex}"  # clients cache by URL, and ports recur
        self.schemas = []
        self.outage = None
        """An HTTP status and body to answer everything with, or "hang up"."""
        self.refused = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def avro(self, schema, record):
        """A message as confluent-kafka's producers write it."""
        with SchemaRegistryClient({"url": self.url}) as client:
            return AvroSerializer(client, json.dumps(schema), conf=_BY_TOPIC)(record, _CONTEXT)

    def protobuf(self, message):
        with SchemaRegistryClient({"url": self.url}) as client:
            return ProtobufSerializer(type(message), client, _BY_TOPIC)(message, _CONTEXT)


def avro_record(name="Payment", **fields):
    return {"type": "record", "name": name, "fields": [{"name": each, "type": kind} for each, kind in fields.items()]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if schema not in self.server.schemas:
            self.server.schemas.append(schema)
        self._answer(200, json.dumps(schema | {"id": self.server.schemas.index(schema) + 1}))

    def do_GET(self):
        number = int(urlsplit(self.path).path.rpartition("/")[2])
        if outage := self.server.outage:
            self.server.refused += 1
            if outage != "hang up":
                self._answer(*outage)
        elif 1 <= number <= len(self.server.schemas):
            self._answer(200, json.dumps(self.server.schemas[number - 1]))
        else:
            self._answer(404, json.dumps({"error_code": 40403, "message": "Schema not found"}))

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
