// The integer-products pass: a product of two tensors of the form (bytes - zero) * scale multiplies the bytes.
//
// Both are made signed, and with sums over the depth K,
//
//     sum (a - za)(b - zb) = sum ab - zb sum a - za (sum b - K zb)
//
// which is exact in i32. The sums of a weight are known at compile time. The scales follow in the epilogue.
#include "lower/graph/tensors.h"
#include "lower/passes.h"

// A float product must not wrap, as a sum of more terms of 255 * 255 could.
enum { DEEPEST_SCALED = 33025, UNSIGNED_MIDDLE = 128 };

// `source` repeated over some shape, whose axes `at` uses. A NULL source is no zero point, or no scale.
struct spread {
    struct ir_node *source;
    const struct index_list *at;
};

struct factor {
    struct ir_node *operand, *bytes; // The bytes lie under any view.
    const struct index_list *at;     // The view's coordinates.
    struct spread zero, scale;       // Over the operand.
    struct spread fill;              // The zero point over the bytes, with the view's padding around them.
    const struct index_list *padded; // That shape, if it is needed,
    const struct index_list *inner;  // and the bytes' coordinates over it.
};

static bool is_widened_byte(const struct ir_node *node) {
    return node->op == OP_CAST &&
           (node->operands[0]->type->dtype == DTYPE_I8 || node->operands[0]->type->dtype == DTYPE_U8);
}

static struct spread spread_of(struct ir_builder *builder, struct ir_node *parameter, const struct index_list *at) {
    const struct index_list *none = index_list_empty(builder->pool);
    if (parameter->op == OP_CONSTANT)
        return (struct spread){
            ir_constant(builder, ir_tensor_type(builder->context, parameter->type->dtype, none), parameter->value),
            none};
    if (parameter->op == OP_VIEW && !parameter->access.guards->count)
        return (struct spread){parameter->operands[0], index_list_at(parameter->access.coordinates, at)};
    return (struct spread){parameter, at};
}

// Whether it can be read anywhere in `shape`, and is the same along the axes from `first`.
static bool is_level(struct spread spread, const struct index_list *shape, int first) {
    for (int i = first; spread.source && i < shape->count; i++)
        if (index_list_uses(spread.at, index_identity(shape)->items[i]))
            return false;
    return !spread.source ||
           !index_guard_inside(index_list_empty(shape->pool), spread.at, spread.source->type->shape)->count;
}

static bool is_byte_valued(const struct ir_node *zero, enum dtype dtype) {
    if (zero->op != OP_CONSTANT)
        return is_widened_byte(zero) && zero->operands[0]->type->dtype == dtype;
    union scalar byte = scalar_convert(zero->value, zero->type->dtype, dtype);
    return scalar_convert(byte, dtype, zero->type->dtype).integer == zero->value.integer;
}

// A window's padding stands for the zero point, and a copy can fill only with zeros, so the bytes are padded in memory.
static bool plan_padding(struct ir_builder *builder, struct factor *factor, struct ir_node *zero) {
    const struct index_list *shape = factor->bytes->type->shape, *none = index_list_empty(builder->pool);
    const struct index_list *last = factor->operand->type->shape;
    if (index_guard_inside(none, factor->at, shape) != factor->operand->access.guards)
        return false;
    for (int i = 0; i < last->count; i++)
        last = index_list_replace(last, i, index_add_by(last->items[i], -1));
    factor->padded = shape;
    const struct index_list *inside = factor->at, *corner = origin_of(shape);
    for (int i = 0; i < shape->count; i++) {
        const struct index *at = factor->at->items[i], *first = index_at(at, origin_of(last));
        if (index_proves(at, NULL) && index_proves(index_less(at, shape->items[i]), NULL))
            continue;
        const struct index *extent = index_add_by(index_sub(index_at(at, last), first), 1);
        factor->padded = index_list_replace(factor->padded, i, index_max(extent, index_constant(builder->pool, 0)));
        corner = index_list_replace(corner, i, first);
        inside = index_list_replace(inside, i, index_sub(at, first));
        if (!index_proves(inside->items[i], NULL) || !index_proves(index_less(inside->items[i], extent), NULL))
            return false;
    }
    factor->at = inside;
    factor->inner = index_identity(factor->padded);
    for (int i = 0; i < shape->count; i++)
        factor->inner = index_list_replace(factor->inner, i, index_add(factor->inner->items[i], corner->items[i]));
    factor->fill = zero ? spread_of(builder, zero, factor->inner) : factor->zero;
    return is_level(factor->fill, factor->padded, 0);
}

static bool match_factor(struct ir_builder *builder, struct ir_node *operand, int depth, struct factor *factor) {
    const struct index_list *shape = operand->type->shape;
    struct ir_node *base = tensor_under_view(operand), *zero = NULL;
    bool is_padded = base != operand && operand->access.guards->count;
    *factor = (struct factor){operand, .at = base == operand ? index_identity(shape) : operand->access.coordinates};
    if (base->op == OP_MUL && base->type->dtype == DTYPE_F32) {
        factor->scale = spread_of(builder, base->operands[1], factor->at);
        base = base->operands[0];
    }
    if (base->op == OP_SUB) {
        zero = base->operands[1];
        factor->zero = spread_of(builder, zero, factor->at);
        base = base->operands[0];
    }
    if (!is_widened_byte(base))
        return false;
    factor->bytes = base->operands[0];
    enum dtype dtype = factor->bytes->type->dtype;
    if (!is_level(factor->zero, shape, shape->count - depth) || !is_level(factor->scale, shape, shape->count - depth) ||
        (zero && !is_byte_valued(factor->zero.source, dtype)))
        return false;

    // From here the zero point is that of the signed bytes.
    const struct index_list *none = index_list_empty(builder->pool);
    struct ir_node *source = zero ? ir_cast(builder, factor->zero.source, DTYPE_I32)
                                  : ir_integer(builder, ir_tensor_type(builder->context, DTYPE_I32, none), 0);
    source =
        ir_binary(builder, OP_SUB, source, ir_integer(builder, source->type, dtype == DTYPE_U8 ? UNSIGNED_MIDDLE : 0));
    bool is_centred = source->op == OP_CONSTANT && !source->value.integer;
    factor->zero = (struct spread){is_centred ? NULL : source, zero ? factor->zero.at : none};
    return !is_padded || is_centred || plan_padding(builder, factor, zero);
}

static struct ir_node *over(struct ir_builder *builder, struct spread spread, const struct index_list *shape) {
    return ir_view(builder, spread.source, shape, spread.at);
}

static struct ir_node *guarded_view(struct ir_builder *builder, struct ir_node *tensor, const struct index_list *shape,
                                    const struct index_list *at, const struct index_list *guards) {
    return ir_emit(builder,
                   (struct ir_node){OP_VIEW, .type = ir_tensor_type(builder->context, tensor->type->dtype, shape),
                                    IR_OPERANDS(tensor), .access = {at, guards}});
}

static struct ir_node *made_signed(struct ir_builder *builder, struct ir_node *bytes) {
    if (bytes->type->dtype == DTYPE_U8)
        bytes = ir_binary(builder, OP_XOR, bytes, ir_integer(builder, bytes->type, UNSIGNED_MIDDLE));
    return ir_cast(builder, bytes, DTYPE_I8);
}

static struct ir_node *signed_operand(struct ir_builder *builder, const struct factor *factor) {
    const struct index_list *none = index_list_empty(builder->pool), *shape = factor->operand->type->shape;
    if (!factor->padded)
        return guarded_view(builder, made_signed(builder, factor->bytes), shape, factor->at,
                            factor->operand->op == OP_VIEW ? factor->operand->access.guards : none);
    const struct index_list *guards = index_guard_inside(none, factor->inner, factor->bytes->type->shape);
    struct ir_node *bytes =
        made_signed(builder, guarded_view(builder, factor->bytes, factor->padded, factor->inner, guards));
    struct ir_node *inside =
        ir_emit(builder, (struct ir_node){OP_HOLDS, .guards = guards,
                                          .type = ir_with_dtype(builder->context, bytes->type, DTYPE_BOOL)});
    struct ir_node *zero =
        ir_view(builder, ir_cast(builder, factor->zero.source, DTYPE_I8), factor->padded, factor->fill.at);
    return ir_view(builder, ir_select(builder, inside, bytes, zero), shape, factor->at);
}

static struct ir_node *sum_over_depth(struct ir_builder *builder, struct ir_node *operand, int depth) {
    const struct index_list *shape = index_list_slice(operand->type->shape, 0, operand->type->shape->count - depth);
    struct ir_node *terms = ir_cast(builder, operand, DTYPE_I32);
    return ir_emit(builder, (struct ir_node){OP_REDUCE, .type = ir_tensor_type(builder->context, DTYPE_I32, shape),
                                             IR_OPERANDS(terms), .reduce = {OP_ADD, depth}});
}

// The product of something of each operand's, over the contraction's result. Where one is a single number it is taken
// in the other's shape, so that no constant grows to the result's.
static struct ir_node *multiply_sides(struct ir_builder *builder, const struct ir_node *contract, struct spread a,
                                      struct spread b) {
    const struct index_list *shape = contract->type->shape, *axes = index_identity(shape);
    int rows = contract->operands[0]->type->shape->count - (int)contract->contract.depth;
    if (b.source)
        b.at = index_list_at(b.at, index_list_join(index_list_slice(axes, 0, (int)contract->contract.batch),
                                                   index_list_slice(axes, rows, axes->count - rows)));
    if (!a.source || !b.source)
        return over(builder, a.source ? a : b, shape);
    struct spread one = index_list_size(a.at) ? b : a, other = index_list_size(a.at) ? a : b;
    const struct index_list *common = index_list_size(one.at) ? shape : other.source->type->shape;
    struct ir_node *left = over(builder, one, common),
                   *right = common == shape ? over(builder, other, shape) : other.source;
    struct ir_node *product = ir_binary(builder, OP_MUL, left, right);
    return common == shape ? product : ir_view(builder, product, shape, other.at);
}

static struct spread whole(struct ir_node *tensor) {
    return (struct spread){tensor, index_identity(tensor->type->shape)};
}

static struct ir_node *multiply_bytes(struct ir_builder *builder, struct ir_node node, const struct factor *factors) {
    int depth = (int)node.contract.depth;
    struct ir_node *operands[2], *excess[2] = {0};
    for (int side = 0; side < 2; side++)
        operands[side] = signed_operand(builder, &factors[side]);
    // These come before the product, so that what follows it can be its epilogue.
    if (factors[1].zero.source)
        excess[0] = multiply_sides(builder, &node, whole(sum_over_depth(builder, operands[0], depth)), factors[1].zero);
    if (factors[0].zero.source) {
        struct ir_node *sum = sum_over_depth(builder, operands[1], depth);
        if (factors[1].zero.source) {
            struct ir_node *terms = ir_emit(
                builder, (struct ir_node){OP_INDEX, .type = sum->type, .index = contraction_sizes(&node).depth});
            terms = ir_binary(builder, OP_MUL, terms, over(builder, factors[1].zero, sum->type->shape));
            sum = ir_binary(builder, OP_SUB, sum, terms);
        }
        excess[1] = multiply_sides(builder, &node, factors[0].zero, whole(sum));
    }
    bool is_scaled = factors[0].scale.source || factors[1].scale.source;
    struct ir_node *scale = is_scaled ? multiply_sides(builder, &node, factors[0].scale, factors[1].scale) : NULL;
    enum dtype dtype = node.type->dtype;
    node.type = ir_with_dtype(builder->context, node.type, DTYPE_I32);
    node.operands = operands;
    struct ir_node *product = ir_emit(builder, node);
    for (int side = 0; side < 2; side++)
        product = excess[side] ? ir_binary(builder, OP_SUB, product, excess[side]) : product;
    product = ir_cast(builder, product, dtype);
    return scale ? ir_binary(builder, OP_MUL, product, scale) : product;
}

static struct ir_node *rewrite(struct ir_copier *copier, const struct ir_node *old) {
    if (old->op != OP_CONTRACT || (old->type->dtype != DTYPE_I32 && old->type->dtype != DTYPE_F32) ||
        old->operands[0]->type->dtype != old->type->dtype ||
        contraction_sizes(old).depth->high > (old->type->dtype == DTYPE_F32 ? DEEPEST_SCALED : INT32_MAX))
        return NULL;
    struct ir_node node = ir_mapped(copier, old);
    struct factor factors[2];
    for (int side = 0; side < 2; side++)
        if (!match_factor(copier->builder, node.operands[side], (int)node.contract.depth, &factors[side]))
            return NULL;
    return multiply_bytes(copier->builder, node, factors);
}

static bool narrow_products(const struct ir_module *in, struct ir_module *out, const struct lower_options *options,
                            struct error *error) {
    (void)error;
    ir_rewrite(in, out, options->naive ? NULL : rewrite, NULL);
    return true;
}

const struct ir_pass integer_products_pass = {"integer-products", IR_GRAPH, IR_GRAPH, narrow_products};
