"""A number that its protobuf field would round is refused."""

import base64
from decimal import Decimal

import pytest
from google.protobuf import struct_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from agent_reach.connectors.grpc.descriptors import Descriptors


@pytest.fixture(scope="module")
def method():
    files = FileDescriptorSet()
    struct_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    file = files.file.add(name="pay.proto", syntax="proto3", dependency=["google/protobuf/struct.proto"])
    fields = file.message_type.add(name="Pay").field
    for number, name in enumerate(["float", "double", "int64"], 1):
        fields.add(name=name, number=number, type=getattr(Field, f"TYPE_{name.upper()}"))
    fields.add(name="many", number=4, type=Field.TYPE_DOUBLE, label=Field.LABEL_REPEATED)
    fields.add(name="extra", number=5, type=Field.TYPE_MESSAGE, type_name=".google.protobuf.Struct")
    file.service.add(name="Bank").method.add(name="Do", input_type=".Pay", output_type=".Pay")
    return Descriptors(base64.b64encode(files.SerializeToString()).decode()).method("Bank/Do")


@pytest.mark.parametrize(
    "params",
    [
        {"double": Decimal("1.123456789012345678")},
        {"double": 2**53 + 1},
        {"many": [1, 2**53 + 1]},
        {"extra": {"a": [{"orderId": 2**53 + 1}]}},
        {"extra": {"a": Decimal("1.123456789012345678")}},
        {"int64": Decimal("12345678901234567.5")},
        {"int64": 1.2345678901234567e18},
        {"float": 16777217},
        {"float": 1234567.89},
        {"float": 1e-60},
        {"float": 10**39},
    ],
)
def test_refused(method, params):
    with pytest.raises(ValueError, match=f"`{next(iter(params))}.*` has more digits"):
        method.encode(params)


@pytest.mark.parametrize("single", [0.1, 19.99, 16777216, 0.10000000149011612])
def test_carried(method, single):
    params = {"double": 0.1 + 0.2, "many": [1e23, 2**53], "extra": {"orderId": 123456789}}
    held = method.decode(method.encode(params | {"float": single, "int64": 2**63 - 1}))
    assert held == params | {"float": pytest.approx(single), "int64": str(2**63 - 1)}
