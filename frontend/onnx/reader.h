// Unpacks an ONNX file within limits, without copying its weights.
#ifndef STAIR_FRONTEND_ONNX_READER_H
#define STAIR_FRONTEND_ONNX_READER_H

#include "onnx-ml.pb-c.h"
#include "support/error.h"

// What stands in a tensor's `raw_data` after onnx_read: where the bytes lie in the file.
struct onnx_span {
    uint64_t offset, length;
};

// Returns NULL, with a message, unless the bytes are a model with a graph. Comments and `value_info` are left out.
const Onnx__ModelProto *onnx_read(struct arena *arena, const unsigned char *bytes, size_t length, struct error *error);

#endif
