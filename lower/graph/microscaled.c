// Finds the codes and scales of microscaled factors, and stores them as tcgen05 wants them.
#include "lower/graph/microscaled.h"

#include "ir/block_scales.h"
#include "lower/graph/factor_form.h"
#include "lower/graph/quantized.h"

#include <math.h>
#include <string.h>

enum { NIBBLE_BITS = 4, DEPTH_STEP = 32, ATOMS_RANK = 5 };
enum part { CODES, SCALES, UNIT, PARTS };

// codes * scales * unit. Each part has the factor's shape, and the unit may be NULL.
struct factor {
    struct ir_node *parts[PARTS];
    enum dtype element, scale;
};

// Reading

typedef bool reader(struct ir_builder *builder, struct ir_node *node, struct factor *factor);

// Roundings on the way are left out.
static bool read_under_views(struct ir_builder *builder, struct ir_node *node, reader *read, struct factor *factor) {
    if (casts_between_floats(node) || node->op == OP_ROUND_TF32)
        return read_under_views(builder, node->operands[0], read, factor);
    if (!is_plain_view(node))
        return read(builder, node, factor);
    if (!read_under_views(builder, node->operands[0], read, factor))
        return false;
    for (int i = 0; i < PARTS; i++)
        if (factor->parts[i])
            factor->parts[i] = ir_view(builder, factor->parts[i], node->type->shape, node->access.coordinates);
    return true;
}

static bool is_nibble(struct ir_node *codes) {
    codes = tensor_under_view(codes);
    return codes->op == OP_CAST && codes->operands[0]->type->dtype == DTYPE_U4;
}

static bool read_codes(struct ir_builder *builder, struct ir_node *node, struct factor *factor) {
    (void)builder;
    if (node->op == OP_FROM_E2M1 && is_nibble(node->operands[0]))
        *factor = (struct factor){{node->operands[0]}, DTYPE_F4E2M1};
    else if (node->op == OP_CAST && ir_is_hardware_float8(node->operands[0]->type->dtype))
        *factor = (struct factor){{node->operands[0]}, node->operands[0]->type->dtype};
    else
        return false;
    return true;
}

// Powers of two that are all the same have been folded into a number.
static bool read_uniform_power(struct ir_builder *builder, const struct ir_node *constant, struct factor *factor) {
    int exponent = 0, bias = dtype_narrow_float(DTYPE_F8E8M0)->bias;
    if (constant->type->dtype != DTYPE_F32 || frexp(constant->value.real, &exponent) != 0.5 || exponent <= -bias)
        return false;
    struct ir_node *codes =
        ir_integer(builder, ir_with_dtype(builder->context, constant->type, DTYPE_U8), exponent - 1 + bias);
    *factor = (struct factor){{[SCALES] = codes}, .scale = DTYPE_F8E8M0};
    return true;
}

static bool read_scales(struct ir_builder *builder, struct ir_node *node, struct factor *factor) {
    if (node->op == OP_CONSTANT)
        return read_uniform_power(builder, node, factor);
    if (node->op == OP_FROM_E8M0 || (node->op == OP_CAST && node->operands[0]->type->dtype == DTYPE_F8E4M3FN)) {
        *factor = (struct factor){{[SCALES] = node->operands[0]},
                                  .scale = node->op == OP_CAST ? DTYPE_F8E4M3FN : DTYPE_F8E8M0};
        return true;
    }
    for (int side = 0; node->op == OP_MUL && side < 2; side++) {
        if (node->operands[side]->op != OP_CONSTANT &&
            read_under_views(builder, node->operands[side], read_scales, factor) && !factor->parts[UNIT]) {
            factor->parts[UNIT] = factor_form_convert(builder, node->operands[!side], DTYPE_F32);
            return true;
        }
    }
    return false;
}

static bool read_factor(struct ir_builder *builder, struct ir_node *node, struct factor *factor);

static bool read_concat(struct ir_builder *builder, const struct ir_node *concat, struct factor *whole) {
    struct ir_node **parts[PARTS];
    for (int part = 0; part < PARTS; part++)
        parts[part] = ARENA_ARRAY(builder->arena, struct ir_node *, concat->operand_count);
    bool is_uniform = true;
    for (int i = 0; i < concat->operand_count; i++) {
        struct factor own;
        if (!read_under_views(builder, concat->operands[i], read_factor, &own) ||
            (i && (own.element != whole->element || own.scale != whole->scale)))
            return false;
        *whole = own;
        for (int part = 0; part < PARTS; part++)
            parts[part][i] = own.parts[part];
        is_uniform &=
            own.parts[SCALES]->op == OP_CONSTANT && own.parts[SCALES]->value.integer == parts[SCALES][0]->value.integer;
    }
    for (int part = 0; part < PARTS; part++)
        whole->parts[part] = factor_form_join(builder, concat, parts[part], 1);
    if (is_uniform)
        whole->parts[SCALES] = ir_constant(builder, whole->parts[SCALES]->type, parts[SCALES][0]->value);
    return true;
}

static bool read_factor(struct ir_builder *builder, struct ir_node *node, struct factor *factor) {
    if (node->op == OP_CONCAT)
        return read_concat(builder, node, factor);
    for (int side = 0; node->op == OP_MUL && side < 2; side++) {
        struct factor codes;
        if (read_under_views(builder, node->operands[side], read_codes, &codes) &&
            read_under_views(builder, node->operands[!side], read_scales, factor) &&
            ir_scaled_format(codes.element, factor->scale)) {
            factor->parts[CODES] = codes.parts[CODES];
            factor->element = codes.element;
            return true;
        }
    }
    return false;
}

static bool read_both(struct ir_builder *builder, const struct ir_node *product, struct factor *factors) {
    return product->contract.depth && read_under_views(builder, product->operands[0], read_factor, &factors[0]) &&
           read_under_views(builder, product->operands[1], read_factor, &factors[1]) &&
           !(parameter_is_level(factors[0].parts[SCALES], 1) && parameter_is_level(factors[1].parts[SCALES], 1));
}

bool microscaled_has_factors(struct ir_builder *builder, const struct ir_node *product) {
    struct factor factors[2];
    return read_both(builder, product, factors);
}

static const char *find_obstacle(const struct lower_options *options, const struct ir_node *product,
                                 const struct factor *factors) {
    if (!options->gpu || (options->contract.loop && options->contract.loop != IR_TCGEN05) ||
        !ir_target_uses(lower_target(options),
                        IR_FEATURE(BLOCK_SCALES) | IR_FEATURE(TCGEN05) | IR_FEATURE(TMA) | IR_FEATURE(FP8)))
        return "that needs sm_100, sm_103 or sm_110, with block-scales, tcgen05, tma and fp8 switched on";
    if (ir_keeps_f32(product))
        return "it keeps f32";
    if (factors[0].element != factors[1].element || factors[0].scale != factors[1].scale)
        return "its factors are quantised to different types";
    struct contraction_sizes sizes = contraction_sizes(product);
    if (is_grouped(product) || product->contract.batch || product->contract.depth != 1 || sizes.free[0]->low < 1 ||
        sizes.free[1]->low < 1)
        return "it is not one product of two matrices that are never empty";
    if (factors[0].parts[SCALES]->op == OP_CONSTANT && !index_is_constant(sizes.free[0]))
        return "its rows vary in number, and all have one scale";
    if (!index_is_constant(sizes.depth) || sizes.depth->constant % DEPTH_STEP)
        return "its sum does not have a fixed multiple of 32 terms";
    int block = ir_scaled_format(factors[0].element, factors[0].scale)->block;
    for (int side = 0; side < 2; side++) {
        const struct ir_node *scales = factors[side].parts[SCALES], *unit = factors[side].parts[UNIT];
        if (parameter_block(scales, scales->type->shape->count - 1) % block || (unit && !parameter_is_level(unit, 1)))
            return "its scales do not hold for whole blocks of the sum";
    }
    return NULL;
}

// Storing

static struct ir_node *reinterpret(struct ir_builder *builder, struct ir_node *tensor, enum dtype dtype) {
    return ir_emit(builder, (struct ir_node){OP_BITCAST, .type = ir_with_dtype(builder->context, tensor->type, dtype),
                                             IR_OPERANDS(tensor)});
}

static struct ir_node *with(struct ir_builder *builder, enum ir_op op, struct ir_node *tensor, int number) {
    return ir_binary(builder, op, tensor, ir_integer(builder, tensor->type, number));
}

// Zero outside the tensor.
static struct ir_node *padded_view(struct ir_builder *builder, struct ir_node *tensor, const struct index_list *shape,
                                   const struct index_list *at) {
    const struct index_list *guards = index_guard_inside(index_list_empty(builder->pool), at, tensor->type->shape);
    return ir_emit(builder,
                   (struct ir_node){OP_VIEW, .type = ir_tensor_type(builder->context, tensor->type->dtype, shape),
                                    IR_OPERANDS(tensor), .access = {at, guards}});
}

// Of a part, with all but its last axis as one: the term `along` in each row of `shape`.
static struct ir_node *sample(struct ir_builder *builder, struct ir_node *part, const struct index_list *shape,
                              const struct index *along) {
    const struct index_list *rows = index_list_slice(part->type->shape, 0, part->type->shape->count - 1);
    return ir_view(builder, part, shape,
                   index_list_append(index_unflatten(index_identity(shape)->items[0], rows), along));
}

// The bytes from which a view of nibbles is unpacked, if it takes them from `shift` on; or NULL.
static struct ir_node *bytes_under(struct ir_builder *builder, struct ir_node *nibbles, int shift) {
    struct ir_node *shifted = tensor_under_view(nibbles), *operands[2];
    while (shifted->op == OP_CAST && is_code(shifted->operands[0]->type->dtype))
        shifted = shifted->operands[0];
    if (!is_plain_view(nibbles) || shifted->op != OP_SHR || shifted->type->dtype != DTYPE_U8)
        return NULL;
    for (int i = 0; i < 2; i++)
        operands[i] = ir_view(builder, shifted->operands[i], nibbles->type->shape, nibbles->access.coordinates);
    return operands[1]->op == OP_CONSTANT && operands[1]->value.integer == shift ? operands[0] : NULL;
}

// The codes as [rows, blocks, bytes of a block].
static struct ir_node *pack(struct ir_builder *builder, const struct factor *factor, const struct index_list *blocks,
                            int block, bool is_constant) {
    int per_byte = 8 / dtype_bits(factor->element);
    const struct index_list *shape = index_list_append(blocks, index_constant(builder->pool, block / per_byte));
    const struct index *const *at = index_identity(shape)->items;
    const struct index *first = index_add(index_mul_by(at[1], block), index_mul_by(at[2], per_byte));
    struct ir_node *low = sample(builder, factor->parts[CODES], shape, first);
    if (per_byte == 1)
        return low;
    struct ir_node *high = sample(builder, factor->parts[CODES], shape, index_add_by(first, 1));
    struct ir_node *bytes = is_constant ? NULL : bytes_under(builder, low, 0);
    if (bytes && bytes == bytes_under(builder, high, NIBBLE_BITS))
        return bytes;
    // A weight's recipe ends in a cast that narrows, which makes it the data to store.
    high = with(builder, OP_MUL, ir_cast(builder, high, DTYPE_F32), 1 << NIBBLE_BITS);
    return ir_cast(builder, ir_binary(builder, OP_ADD, ir_cast(builder, low, DTYPE_F32), high), DTYPE_U8);
}

// Tensor cores ignore the sign of a scale, so it goes to both codes of each byte.
static void move_signs(struct ir_builder *builder, struct ir_node **bytes, struct ir_node **scales) {
    enum { SIGN_BIT = 7, BOTH_SIGNS = 0x88 };
    const struct ir_node *rounded = tensor_under_view(*scales);
    if (rounded->op == OP_CAST && rounded->operands[0]->op == OP_ABS)
        return;
    struct ir_node *bits = reinterpret(builder, *scales, DTYPE_U8);
    struct ir_node *flips = with(builder, OP_MUL, with(builder, OP_SHR, bits, SIGN_BIT), BOTH_SIGNS);
    const struct index_list *shape = (*bytes)->type->shape;
    *bytes = ir_binary(builder, OP_XOR, *bytes,
                       ir_view(builder, flips, shape, index_list_slice(index_identity(shape), 0, 2)));
    *scales = with(builder, OP_AND, bits, INT8_MAX);
}

static bool repeats_within_rows(const struct ir_node *view) {
    const struct index_list *at = view->access.coordinates, *axes = index_identity(view->type->shape);
    return is_plain_view(view) && at->count && at->count < axes->count && at == index_list_slice(axes, 0, at->count) &&
           view->operands[0]->type->shape == index_list_slice(view->type->shape, 0, at->count);
}

// The same tensor with further rows of no particular values. Atoms have whole multiples of 128 rows, and a quantiser
// that runs over all of those can store its scales straight into them.
static struct ir_node *with_rows(struct ir_builder *builder, struct map *done, struct ir_node *node,
                                 const struct index *rows) {
    struct ir_node *result = map_get_pointer(done, node);
    if (result)
        return result;
    const struct index_list *shape = index_list_replace(node->type->shape, 0, rows), *axes = index_identity(shape);
    if (repeats_within_rows(node)) {
        result = ir_view(builder, with_rows(builder, done, node->operands[0], rows), shape,
                         index_list_slice(axes, 0, node->access.coordinates->count));
    } else if (ir_op_has(node->op, IR_POINTWISE) || node->op == OP_REDUCE || node->op == OP_CONSTANT) {
        struct ir_node copy = *node;
        copy.type = ir_tensor_type(builder->context, node->type->dtype, shape);
        copy.operands = ARENA_ARRAY(builder->arena, struct ir_node *, node->operand_count);
        for (int i = 0; i < node->operand_count; i++)
            copy.operands[i] = with_rows(builder, done, node->operands[i], rows);
        result = ir_emit(builder, copy);
    } else {
        result = padded_view(builder, node, shape, axes);
    }
    map_put_pointer(done, node, result);
    return result;
}

// A model's input needs no copy if it is in order already.
static bool is_input_in_order(struct ir_node *bytes) {
    const struct index_list *shape = bytes->type->shape;
    const struct ir_node *base = tensor_under_view(bytes);
    return base->op == OP_INPUT && is_plain_view(bytes) && tensor_count(base) == tensor_count(bytes) &&
           index_flatten(bytes->access.coordinates, base->type->shape) == index_flatten(index_identity(shape), shape);
}

// What is stored is i8, so a bitcast stands on each side of it, and the views that arrange it cannot cancel.
static struct ir_node *read_back(struct ir_builder *builder, struct ir_node *stored, const struct index_list *shape,
                                 const struct index_list *at, enum dtype dtype) {
    stored = is_input_in_order(stored) ? stored : reinterpret(builder, stored, DTYPE_I8);
    return reinterpret(builder, ir_view(builder, stored, shape, at), dtype_is_float8(dtype) ? dtype : DTYPE_U8);
}

// A number is written out, as it would fold away.
static struct ir_node *arrange(struct ir_builder *builder, struct ir_node *scales, const struct index_list *atoms) {
    const struct index *count = index_list_product(atoms);
    if (scales->op != OP_CONSTANT || !index_is_constant(count))
        return padded_view(builder, scales, atoms, ir_atoms_origin(atoms));
    size_t length = (size_t)count->constant;
    void *bytes = memset(arena_allocate(builder->arena, length, 1), (int)scales->value.integer, length);
    return ir_emit(builder, (struct ir_node){OP_LITERAL, .type = ir_tensor_type(builder->context, DTYPE_U8, atoms),
                                             .data = ir_data(builder->context, bytes, length)});
}

static struct ir_node *decode(struct ir_builder *builder, struct ir_node *codes, enum dtype dtype) {
    enum ir_op op = dtype == DTYPE_F4E2M1 ? OP_FROM_E2M1 : dtype == DTYPE_F8E8M0 ? OP_FROM_E8M0 : OP_CAST;
    return ir_emit(builder, (struct ir_node){op, .type = ir_with_dtype(builder->context, codes->type, DTYPE_F32),
                                             IR_OPERANDS(codes)});
}

static struct ir_node *build_factor(struct ir_builder *builder, const struct factor *factor, const struct index *rows,
                                    const struct index *depth, bool is_constant) {
    int block = ir_scaled_format(factor->element, factor->scale)->block, per_byte = 8 / dtype_bits(factor->element);
    const struct index_list *blocks = index_list_pair(rows, index_div_by(depth, block));
    struct ir_node *bytes = pack(builder, factor, blocks, block, is_constant);
    struct ir_node *scales =
        sample(builder, factor->parts[SCALES], blocks, index_mul_by(index_identity(blocks)->items[1], block));
    bool is_quantised_here = !is_constant && ir_op_has(scales->op, IR_POINTWISE) && ir_op_has(bytes->op, IR_POINTWISE);
    if (factor->scale == DTYPE_F8E4M3FN)
        move_signs(builder, &bytes, &scales);
    if (is_quantised_here && rows->divisor % IR_ATOM_ROWS) {
        struct map done = {builder->arena};
        bytes = with_rows(builder, &done, bytes, index_round_up(rows, IR_ATOM_ROWS));
        scales = with_rows(builder, &done, scales, index_round_up(rows, IR_ATOM_ROWS));
    }
    const struct index_list *atoms = ir_atoms_shape(rows, blocks->items[1]), *shape = index_list_pair(rows, depth);
    const struct index *row = index_identity(shape)->items[0], *term = index_identity(shape)->items[1];
    const struct index *place[] = {row, index_div_by(term, block), index_div_by(index_mod_by(term, block), per_byte)};
    bytes = read_back(builder, bytes, shape, index_list_of(builder->pool, COUNT_OF(place), place), factor->element);
    if (per_byte > 1)
        bytes =
            ir_binary(builder, OP_SHR, bytes,
                      ir_emit(builder, (struct ir_node){OP_INDEX, .type = bytes->type,
                                                        .index = index_mul_by(index_mod_by(term, 2), NIBBLE_BITS)}));
    scales = read_back(builder, arrange(builder, scales, atoms), shape, ir_atoms_place(row, place[1]), factor->scale);
    return ir_binary(builder, OP_MUL, decode(builder, bytes, factor->element), decode(builder, scales, factor->scale));
}

// Two numbers are multiplied first. Anything else would make a constant as large as the result.
static struct ir_node *apply_units(struct ir_builder *builder, struct ir_node *result, const struct factor *factors) {
    const struct index_list *shape = result->type->shape;
    struct ir_node *number = ir_real(builder, result->type, 1);
    for (int side = 0; side < 2; side++) {
        struct ir_node *unit = factors[side].parts[UNIT];
        if (!unit)
            continue;
        const struct index_list *lines = index_list_slice(unit->type->shape, 0, unit->type->shape->count - 1);
        const struct index_list *at = index_unflatten(index_identity(shape)->items[side], lines);
        unit = ir_view(builder, unit, shape, index_list_append(at, index_constant(builder->pool, 0)));
        struct ir_node **into = unit->op == OP_CONSTANT ? &number : &result;
        *into = ir_binary(builder, OP_MUL, *into, unit);
    }
    return ir_binary(builder, OP_MUL, result, number);
}

struct ir_node *microscaled_multiply(struct ir_builder *builder, const struct lower_options *options,
                                     const struct ir_node *product, const bool *is_constant) {
    struct factor factors[2];
    if (!read_both(builder, product, factors))
        return NULL;
    const char *obstacle = find_obstacle(options, product, factors);
    if (obstacle) {
        const char *message = arena_format(builder->arena, "%s is not multiplied with block scales: %s",
                                           product->location ? product->location->name : "a product", obstacle);
        ir_emit(builder, (struct ir_node){OP_NOTE, .name = message});
        return NULL;
    }
    struct contraction_sizes sizes = contraction_sizes(product);
    const struct index_list *shape = index_list_pair(sizes.free[0], sizes.free[1]);
    struct ir_node matrices = *product, *operands[2];
    for (int side = 0; side < 2; side++)
        operands[side] = build_factor(builder, &factors[side], sizes.free[side], sizes.depth, is_constant[side]);
    matrices.operands = operands;
    matrices.type = ir_tensor_type(builder->context, DTYPE_F32, shape);
    matrices.contract.tf32 = false;
    struct ir_node *result = apply_units(builder, ir_emit(builder, matrices), factors);
    const struct index_list *whole = product->type->shape;
    return ir_view(builder, ir_cast(builder, result, product->type->dtype), whole,
                   index_unflatten(index_flatten(index_identity(whole), whole), shape));
}

// Recognising

struct ir_node *microscaled_source(struct ir_node *decoded) {
    while (ir_op_has(decoded->op, IR_POINTWISE))
        decoded = decoded->operands[0];
    return tensor_under_view(decoded);
}

static bool has_atoms(const struct ir_node *factor) {
    if (factor->op != OP_MUL || factor->type->dtype != DTYPE_F32 || factor->type->shape->count != 2)
        return false;
    const struct ir_node *scales = factor->operands[1];
    if ((scales->op != OP_CAST && scales->op != OP_FROM_E8M0) || scales->operands[0]->op != OP_BITCAST)
        return false;
    const struct ir_type *atoms = tensor_under_view(scales->operands[0]->operands[0])->type;
    return atoms->dtype == DTYPE_I8 && atoms->shape->count == ATOMS_RANK;
}

bool microscaled_is_product(const struct ir_node *node) {
    return node->op == OP_CONTRACT && has_atoms(node->operands[0]) && has_atoms(node->operands[1]);
}
