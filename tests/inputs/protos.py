"""Protobuf classes as protoc would generate them, in two versions of one schema."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

_FILE = """
name: "payment.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type {
  name: "Payment"
  field { name: "user" number: 1 type: TYPE_STRING }
  field { name: "amount" number: 2 type: TYPE_DOUBLE }
  field { name: "ts" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "status" number: 4 type: TYPE_ENUM type_name: ".Status" }
  %s
}
message_type { name: "Geo" field { name: "country" number: 1 type: TYPE_STRING } }
enum_type { name: "Status" value { name: "OPEN" number: 0 } value { name: "PAID" number: 1 } }
"""
_ADDED = """
  field { name: "geo" number: 5 type: TYPE_MESSAGE type_name: ".Geo" }
  field { name: "tags" number: 6 type: TYPE_STRING label: LABEL_REPEATED }
"""


def _classes(added):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(text_format.Parse(_FILE % added, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("Payment", "Geo")]


OldPayment, _ = _classes("")
Payment, Geo = _classes(_ADDED)
