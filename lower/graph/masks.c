// Finds the formulas behind the constants in an attention mask.
#include "lower/graph/masks.h"

#include "ir/evaluate.h"
#include "lower/graph/tensors.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ELEMENTS = 1 << 26, DEEPEST = 16 };

// The elements of a constant, to be freed; or NULL. A source that cannot be read is reported when it is packed.
static char *elements_of(const struct mask_reader *reader, const struct ir_node *tensor) {
    int64_t count = tensor_count(tensor)->constant;
    if (!(reader->flags[tensor->id] & TENSOR_EVALUABLE) || count < 1 || count > MOST_ELEMENTS)
        return NULL;
    struct error error = {0};
    char *elements = malloc((size_t)count * (size_t)dtype_size(tensor->type->dtype));
    if (elements && ir_evaluate(reader->copier->builder->context, tensor, NULL, NULL, elements, &error))
        return elements;
    free(elements);
    return NULL;
}

// One value where column <= row + offset, and another above that.
struct triangle {
    union scalar below, above;
    int64_t offset;
};

static bool find_triangle(const struct ir_node *tensor, const char *elements, struct triangle *triangle) {
    const struct index_list *shape = tensor->type->shape;
    int64_t rows = shape->items[shape->count - 2]->constant, columns = shape->items[shape->count - 1]->constant;
    int64_t size = dtype_size(tensor->type->dtype), count = tensor_count(tensor)->constant;
    const char *above = elements + (columns - 1) * size;
    *triangle = (struct triangle){scalar_load(tensor->type->dtype, elements), scalar_load(tensor->type->dtype, above)};
    while (triangle->offset + 1 < columns && !memcmp(elements + (triangle->offset + 1) * size, elements, (size_t)size))
        triangle->offset++;
    for (int64_t i = 0; i < count; i++)
        if (memcmp(elements + i * size, i % columns <= i / columns % rows + triangle->offset ? elements : above,
                   (size_t)size) != 0)
            return false;
    return true;
}

static struct ir_node *as_triangle(const struct mask_reader *reader, const struct ir_node *tensor) {
    struct ir_builder *builder = reader->copier->builder;
    int rank = tensor->type->shape->count;
    struct triangle triangle;
    char *elements = rank >= 2 ? elements_of(reader, tensor) : NULL;
    bool found = elements && find_triangle(tensor, elements, &triangle);
    free(elements);
    if (!found)
        return NULL;
    const struct index_list *axes = index_identity(tensor->type->shape);
    const struct index *guard = index_add_by(index_sub(axes->items[rank - 2], axes->items[rank - 1]), triangle.offset);
    return ir_guarded(builder, index_list_of(builder->pool, 1, &guard),
                      ir_constant(builder, tensor->type, triangle.below), triangle.above);
}

// Fills `steps` with the first element, then the step along each axis, if those give every element and all are small.
static bool find_steps(const struct ir_node *tensor, const char *elements, int64_t *steps) {
    const struct index_list *shape = tensor->type->shape;
    enum dtype dtype = tensor->type->dtype;
    int64_t count = tensor_count(tensor)->constant;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = scalar_load(dtype, elements + i * dtype_size(dtype)).integer, expected = steps[0], stride = 1;
        if (value < 0 || value > INT32_MAX)
            return false;
        for (int axis = shape->count; axis-- > 0 && stride > 0; stride *= shape->items[axis]->constant) {
            steps[1 + axis] = i == stride && !index_is(shape->items[axis], 1) ? value - steps[0] : steps[1 + axis];
            expected += steps[1 + axis] * (i / stride % shape->items[axis]->constant);
        }
        if (i && value != expected)
            return false;
        steps[0] = i ? steps[0] : value;
    }
    return true;
}

static const struct index *as_index(const struct mask_reader *reader, const struct ir_node *tensor) {
    if (tensor->op == OP_INDEX)
        return tensor->index;
    int64_t steps[1 + INDEX_MAX_RANK] = {0};
    char *elements = elements_of(reader, tensor);
    bool found = elements && find_steps(tensor, elements, steps);
    free(elements);
    const struct index_list *axes = index_identity(tensor->type->shape);
    return found
               ? index_add_by(index_list_dot(axes, index_list_of_numbers(axes->pool, axes->count, steps + 1)), steps[0])
               : NULL;
}

static struct ir_node *read_mask(struct mask_reader *reader, const struct ir_node *mask, int depth);

static struct ir_node *as_view(struct mask_reader *reader, const struct ir_node *gather, int depth) {
    const struct index_list *coordinates = index_list_empty(gather->type->shape->pool);
    for (int i = 1; i < gather->operand_count; i++) {
        const struct index *at = as_index(reader, gather->operands[i]);
        if (!at || !index_proves(at, NULL) ||
            !index_proves(index_less(at, gather->operands[0]->type->shape->items[i - 1]), NULL))
            return NULL;
        coordinates = index_list_append(coordinates, at);
    }
    return ir_view(reader->copier->builder, read_mask(reader, gather->operands[0], depth + 1), gather->type->shape,
                   index_list_join(coordinates, gather->access.coordinates));
}

static struct ir_node *rewrite(struct mask_reader *reader, const struct ir_node *mask, int depth) {
    unsigned flags = reader->flags[mask->id];
    if ((flags & TENSOR_EVALUABLE) && mask->op != OP_VIEW)
        return flags & TENSOR_HAS_DATA ? as_triangle(reader, mask) : NULL;
    if (mask->op == OP_GATHER)
        return as_view(reader, mask, depth);
    if ((flags & TENSOR_ACTIVATION) || (mask->op != OP_VIEW && !ir_op_has(mask->op, IR_POINTWISE)))
        return NULL;
    struct ir_node copy = ir_mapped(reader->copier, mask);
    for (int i = 0; i < mask->operand_count; i++)
        copy.operands[i] = read_mask(reader, mask->operands[i], depth + 1);
    return ir_emit(reader->copier->builder, copy);
}

static struct ir_node *read_mask(struct mask_reader *reader, const struct ir_node *mask, int depth) {
    struct ir_node *result = map_get_pointer(&reader->done, mask);
    // A formula that was made inside a branch or a loop is out of scope after it.
    if (!result || !result->parent->open) {
        result = depth < DEEPEST ? rewrite(reader, mask, depth) : NULL;
        result = result ? result : reader->copier->values[mask->id];
        map_put_pointer(&reader->done, mask, result);
    }
    return result;
}

struct ir_node *mask_as_formula(struct mask_reader *reader, const struct ir_node *mask) {
    return read_mask(reader, mask, 0);
}

static bool loads_nothing(const struct ir_node *node, int *budget) {
    bool is_formula = node->op == OP_CONSTANT || node->op == OP_INDEX || node->op == OP_HOLDS || node->op == OP_VIEW ||
                      ir_op_has(node->op, IR_POINTWISE);
    is_formula &= --*budget >= 0;
    for (int i = 0; is_formula && i < node->operand_count; i++)
        is_formula = loads_nothing(node->operands[i], budget);
    return is_formula;
}

bool mask_is_formula(struct mask_reader *reader, const struct ir_node *mask) {
    enum { MOST_NODES = 64 };
    return loads_nothing(mask_as_formula(reader, mask), &(int){MOST_NODES});
}
