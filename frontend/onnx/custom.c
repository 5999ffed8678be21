// Hands a node to the operator that the user has defined for it.
#include "frontend/custom.h"

#include "frontend/onnx/importer.h"

const char *onnx_operator_name(struct arena *arena, const Onnx__NodeProto *node) {
    const char *type = node->op_type ? node->op_type : "";
    return onnx_is_default_domain(node->domain) ? type : arena_format(arena, "%s.%s", node->domain, type);
}

bool onnx_is_custom(const struct onnx_importer *importer, const Onnx__NodeProto *node) {
    return importer->options->operator_count && node->op_type &&
           custom_is_defined(importer->options, onnx_operator_name(importer->builder->arena, node));
}

// A string is a vector of its bytes.
static struct tensor *value_of(struct onnx_node *node, const char *name, const Onnx__AttributeProto *attribute) {
    struct tensor_builder *builder = node->builder;
    const struct index_list *scalar = index_list_empty(builder->pool);
    switch (attribute->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        return tensor_of_data(builder, DTYPE_F32, scalar, &attribute->f, NULL, 0);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
        return tensor_of_data(builder, DTYPE_I64, scalar, &attribute->i, NULL, 0);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS: return onnx_vector(node, name);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR:
        return onnx_load_tensor(node->scope->importer, ONNX_ATTRIBUTE(node, name, TENSOR)->t);
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING:
        return tensor_of_data(builder, DTYPE_U8,
                              index_list_of_numbers(builder->pool, 1, (int64_t[]){(int64_t)attribute->s.len}),
                              attribute->s.data, NULL, 0);
    default:
        tensor_fail(builder, "the type of the attribute %s is not supported in a custom operator",
                    tensor_quote(builder, name));
    }
}

void onnx_apply_custom(struct onnx_node *node) {
    struct tensor_builder *builder = node->builder;
    struct custom_call call = {builder, onnx_operator_name(builder->arena, node->proto)};
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] && call.operands.count < i)
            tensor_fail(builder, "a custom operator may omit only its last inputs");
        if (node->inputs[i])
            VECTOR_PUSH(builder->arena, &call.operands, node->inputs[i]);
    }
    for (size_t i = 0; i < node->proto->n_attribute; i++) {
        const char *name = node->proto->attribute[i]->name;
        const Onnx__AttributeProto *attribute = name ? onnx_any_attribute(node, name) : NULL;
        if (attribute)
            VECTOR_PUSH(builder->arena, &call.attributes,
                        (struct custom_attribute){name, value_of(node, name, attribute)});
    }
    tensors results = custom_apply(node->scope->importer->options, &call);
    if (results.count < node->output_count)
        tensor_fail(builder, "it has %d outputs, but its definition has %d", node->output_count, results.count);
    node->outputs = results.items;
}
