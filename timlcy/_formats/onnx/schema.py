"""The fields of onnx.proto that timlcy reads or writes."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from timlcy._formats import protobuf

# Text is declared as bytes, since the implementations of protobuf differ on invalid UTF-8.
# So are packed floats, which then go to NumPy whole.
FIELDS = {
    "ModelProto": """1 ir_version int64, 2 producer_name bytes, 3 producer_version bytes,
        4 domain bytes, 5 model_version int64, 6 doc_string bytes,
        7 graph GraphProto, 8 opset_import OperatorSetIdProto*,
        14 metadata_props StringStringEntryProto*, 25 functions FunctionProto*""",
    "OperatorSetIdProto": "1 domain bytes, 2 version int64",
    "StringStringEntryProto": "1 key bytes, 2 value bytes",
    "GraphProto": """1 node NodeProto*, 2 name bytes, 5 initializer TensorProto*,
        10 doc_string bytes, 11 input ValueInfoProto*, 12 output ValueInfoProto*,
        15 sparse_initializer SparseTensorProto*""",
    "FunctionProto": """1 name bytes, 4 input bytes*, 5 output bytes*, 7 node NodeProto*,
        9 opset_import OperatorSetIdProto*, 10 domain bytes, 11 attribute_proto AttributeProto*,
        13 overload bytes""",
    "NodeProto": """1 input bytes*, 2 output bytes*, 3 name bytes, 4 op_type bytes,
        5 attribute AttributeProto*, 7 domain bytes, 8 overload bytes""",
    "AttributeProto": """1 name bytes, 2 f float, 3 i int64, 4 s bytes, 5 t TensorProto,
        6 g GraphProto, 7 floats float*, 8 ints int64*, 9 strings bytes*, 20 type int32,
        21 ref_attr_name bytes""",
    "TensorProto": """1 dims int64*, 2 data_type int32, 4 float_data bytes*, 5 int32_data int32*,
        7 int64_data int64*, 8 name bytes, 9 raw_data bytes, 10 double_data double*,
        11 uint64_data uint64*, 13 external_data StringStringEntryProto*,
        14 data_location int32""",
    "TensorProto_Unpacked": "4 float_data float*",
    "SparseTensorProto": "1 values TensorProto",
    "ValueInfoProto": "1 name bytes, 2 type TypeProto",
    "TypeProto": "1 tensor_type TypeProto_Tensor",
    "TypeProto_Tensor": "1 elem_type int32, 2 shape TensorShapeProto",
    "TensorShapeProto": "1 dim TensorShapeProto_Dimension*",
    "TensorShapeProto_Dimension": "1 dim_value int64, 2 dim_param bytes",
}
messages = protobuf.build("onnx", FIELDS)

# AttributeProto.type, and the field that then holds the value.
ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings"}

# TensorProto.data_type: its name, and how its values lie in `raw_data`.
DATA_TYPES = {
    1: ("FLOAT", "<f4"),
    2: ("UINT8", "u1"),
    3: ("INT8", "i1"),
    4: ("UINT16", "<u2"),
    5: ("INT16", "<i2"),
    6: ("INT32", "<i4"),
    7: ("INT64", "<i8"),
    9: ("BOOL", "?"),
    10: ("FLOAT16", "<f2"),
    11: ("DOUBLE", "<f8"),
    12: ("UINT32", "<u4"),
    13: ("UINT64", "<u8"),
}
FLOAT, INT64, FLOAT16 = 1, 7, 10
EXTERNAL = 1  # TensorProto.data_location


def code_of(dtype: DTypeLike) -> int:
    return next(code for code, (_, layout) in DATA_TYPES.items() if np.dtype(layout) == dtype)


def text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")
