// NumPy's .npy format: versions 1 to 3, either byte order, C or Fortran order.
#include "cli/tensor/tensor.h"

#include "support/text.h"

#include <inttypes.h>
#include <string.h>

static const unsigned char magic[] = {0x93, 'N', 'U', 'M', 'P', 'Y'};

// NumPy has no bf16. The ml_dtypes package saves it as two opaque bytes.
static const char *const type_codes[DTYPE_LIMIT] = {
    [DTYPE_F16] = "f2", [DTYPE_F32] = "f4",  [DTYPE_F64] = "f8", [DTYPE_I8] = "i1",  [DTYPE_I16] = "i2",
    [DTYPE_I32] = "i4", [DTYPE_I64] = "i8",  [DTYPE_U8] = "u1",  [DTYPE_U16] = "u2", [DTYPE_U32] = "u4",
    [DTYPE_U64] = "u8", [DTYPE_BOOL] = "b1", [DTYPE_BF16] = "V2"};

// The header is a Python dictionary literal.
struct header {
    struct arena *arena;
    const char *next, *type;
    bool has_shape, has_order, is_fortran;
};

static bool take(struct header *header, const char *token) {
    header->next += strspn(header->next, " \t\r\n");
    if (strncmp(header->next, token, strlen(token)) != 0)
        return false;
    header->next += strlen(token);
    return true;
}

static const char *take_string(struct header *header) {
    if (!take(header, "'") && !take(header, "\""))
        return NULL;
    const char *start = header->next, *end = strchr(start, start[-1]);
    if (!end)
        return NULL;
    header->next = end + 1;
    return arena_substring(header->arena, start, (size_t)(end - start));
}

static bool take_shape(struct header *header, struct host_tensor *tensor) {
    tensor->rank = 0;
    if (!take(header, "("))
        return false;
    while (!take(header, ")")) {
        const char *start = header->next;
        int64_t size = 0;
        for (; *header->next >= '0' && *header->next <= '9'; header->next++)
            if (__builtin_mul_overflow(size, 10, &size) || __builtin_add_overflow(size, *header->next - '0', &size))
                return false;
        if (header->next == start || tensor->rank == HOST_TENSOR_MAX_RANK)
            return false;
        tensor->shape[tensor->rank++] = size;
        // Python 2 marked long integers.
        take(header, "L");
        if (!take(header, ","))
            return take(header, ")");
    }
    return true;
}

static bool take_entry(struct header *header, struct host_tensor *tensor) {
    const char *key = take_string(header);
    if (!key || !take(header, ":"))
        return false;
    if (strcmp(key, "descr") == 0) {
        header->type = take(header, "[") ? "structured" : take_string(header);
        return header->type != NULL;
    }
    if (strcmp(key, "shape") == 0) {
        header->has_shape = take_shape(header, tensor);
        return header->has_shape;
    }
    header->is_fortran = take(header, "True");
    header->has_order = strcmp(key, "fortran_order") == 0 && (header->is_fortran || take(header, "False"));
    return header->has_order;
}

static bool take_dictionary(struct header *header, struct host_tensor *tensor) {
    if (!take(header, "{"))
        return false;
    while (!take(header, "}")) {
        if (!take_entry(header, tensor))
            return false;
        take(header, ",");
    }
    return header->type && header->has_shape && header->has_order;
}

static enum dtype find_type(const char *type, bool *is_untyped) {
    const char *code = type[0] && strchr("<>|=", type[0]) ? type + 1 : type;
    // This is how ml_dtypes saves its narrow types.
    *is_untyped = strcmp(code, "V1") == 0 || strcmp(code, "f1") == 0;
    if (*is_untyped)
        return DTYPE_U8;
    for (int dtype = 0; dtype < DTYPE_LIMIT; dtype++)
        if (type_codes[dtype] && strcmp(code, type_codes[dtype]) == 0)
            return (enum dtype)dtype;
    return DTYPE_NONE;
}

static void copy_from_fortran_order(const struct host_tensor *tensor, const unsigned char *source) {
    size_t size = (size_t)dtype_size(tensor->dtype);
    for (size_t i = 0; i < tensor->count; i++) {
        // The same coordinates, with the first axis changing fastest.
        size_t rest = i, position = 0;
        for (int axis = tensor->rank - 1; axis >= 0; axis--) {
            size_t extent = (size_t)tensor->shape[axis];
            position = position * extent + rest % extent;
            rest /= extent;
        }
        memcpy(tensor->data + i * size, source + position * size, size);
    }
}

static void reverse_bytes(const struct host_tensor *tensor) {
    size_t size = (size_t)dtype_size(tensor->dtype);
    for (unsigned char *element = tensor->data; element < tensor->data + tensor->bytes; element += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char kept = element[low];
            element[low] = element[high];
            element[high] = kept;
        }
    }
}

bool npy_has_magic(const unsigned char *bytes, size_t size) {
    return size >= sizeof magic && memcmp(bytes, magic, sizeof magic) == 0;
}

bool npy_parse(struct arena *arena, const unsigned char *bytes, size_t size, struct host_tensor *tensor,
               struct error *error) {
    *tensor = (struct host_tensor){.name = ""};
    if (!npy_has_magic(bytes, size) || size < 12)
        return error_set(error, "the .npy file is truncated");
    if (bytes[6] < 1 || bytes[6] > 3)
        return error_set(error, "the .npy file has version %d; versions 1 to 3 can be read", bytes[6]);
    size_t start = bytes[6] == 1 ? 10 : 12, length = 0;
    for (size_t i = start; i > 8; i--)
        length = length << 8 | bytes[i - 1];
    if (length > size - start)
        return error_set(error, "the .npy file is truncated");
    struct header header = {.arena = arena, .next = arena_substring(arena, (const char *)bytes + start, length)};
    bool is_valid = take_dictionary(&header, tensor);
    tensor->dtype = header.type ? find_type(header.type, &tensor->is_untyped) : DTYPE_NONE;
    if (header.type && tensor->dtype == DTYPE_NONE)
        return error_set(error, "the element type '%.40s' is not supported; use floats, integers or bools",
                         header.type);
    if (!is_valid)
        return error_set(error, "the .npy header is malformed");
    if (!host_tensor_measure(tensor, error))
        return false;
    start += length;
    if (tensor->bytes > size - start)
        return error_set(error, "the .npy file is truncated: %s needs %zu bytes, but it holds %zu",
                         host_tensor_type_text(arena, tensor), tensor->bytes, size - start);
    tensor->data = arena_copy(arena, bytes + start, tensor->bytes, 1);
    if (header.is_fortran)
        copy_from_fortran_order(tensor, bytes + start);
    if (header.type[0] == '>')
        reverse_bytes(tensor);
    return true;
}

// One element to a byte.
static const unsigned char *unpacked(struct arena *arena, const struct host_tensor *tensor) {
    size_t bits = (size_t)dtype_bits(tensor->dtype);
    unsigned char *codes = arena_allocate(arena, tensor->count, 1);
    for (size_t i = 0; i < tensor->count; i++)
        codes[i] = (unsigned char)(tensor->data[i * bits / 8] >> i * bits % 8 & ((1U << bits) - 1));
    return codes;
}

bool npy_write(struct arena *arena, struct output_file *output, const struct host_tensor *tensor, struct error *error) {
    struct text header = {.arena = arena};
    text_format(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                dtype_size(tensor->dtype) == 1 ? '|' : '<',
                dtype_is_narrow(tensor->dtype) ? "V1" : type_codes[tensor->dtype]);
    for (int axis = 0; axis < tensor->rank; axis++)
        text_format(&header, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    text_put(&header, tensor->rank == 1 ? ",), }" : "), }");
    // The data starts at a multiple of 64 bytes, after ten bytes of prefix and a newline.
    while ((header.length + 11) % 64 != 0)
        text_put(&header, " ");
    text_put(&header, "\n");
    const unsigned char prefix[] = {1, 0, header.length & 255, header.length >> 8};
    return output_write(output, magic, sizeof magic, error) && output_write(output, prefix, sizeof prefix, error) &&
           output_write(output, header.bytes, header.length, error) &&
           output_write(output, dtype_bits(tensor->dtype) < 8 ? unpacked(arena, tensor) : tensor->data,
                        tensor->count * (size_t)dtype_size(tensor->dtype), error);
}
