"""Writes an onnx.ModelProto for the compiler to read, leaving the caller's as it was."""

from pathlib import Path

import onnx

# Protocol buffers end at 2 GB.
MOST_INLINE_BYTES = 1 << 30


def write(model: onnx.ModelProto, path: Path) -> None:
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) <= MOST_INLINE_BYTES:
        path.write_bytes(model.SerializeToString())
        return
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    onnx.save_model(copy, path, format="protobuf", save_as_external_data=True, location=f"{path.name}.data")
