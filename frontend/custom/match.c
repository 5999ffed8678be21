// Matches a model's node to a custom operator's definition, which gives the names in the definition their values.
#include "frontend/custom/instance.h"
#include "support/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void custom_fail(const struct custom_instance *instance, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(instance->builder->error, format, arguments);
    va_end(arguments);
    error_prefix(instance->builder->error, "%s: ", instance->definition->path);
    longjmp(instance->builder->on_failure, 1);
}

void custom_require_range(const struct custom_instance *instance, const struct index *value, int64_t low, int64_t high,
                          const char *what) {
    struct tensor_builder *builder = instance->builder;
    const char *claim = arena_format(builder->arena, "for %s, %s must be in %" PRId64 "..%" PRId64 ", and is %s",
                                     instance->definition->name, what, low, high, tensor_size_text(builder, value));
    if (value->low < low)
        tensor_require(builder, index_add_by(value, -low), claim);
    if (value->high > high)
        tensor_require(builder, index_sub(index_constant(builder->pool, high), value), claim);
}

void custom_require_fit(const struct custom_instance *instance, const struct index *value, enum dtype dtype,
                        const char *what) {
    bool is_signed = dtype_is_signed_integer(dtype);
    int bits = dtype == DTYPE_BOOL ? 1 : 8 * dtype_size(dtype) - is_signed;
    int64_t high = bits >= 63 ? INT64_MAX : ((int64_t)1 << bits) - 1;
    custom_require_range(instance, value, is_signed ? -high - 1 : 0, high, what);
}

bool custom_is_defined(const struct import_options *options, const char *name) {
    for (int i = 0; i < options->operator_count; i++)
        if (!strcmp(options->operators[i].name, name))
            return true;
    return false;
}

// A first size of this name stands for any number of axes.
static bool has_leading(const struct custom_port *port) {
    return port->rank && !strcmp(port->sizes[0], "leading");
}

const struct index_list *custom_spread(const struct custom_instance *instance, const struct custom_port *port,
                                       const struct index_list *shape) {
    return instance->leading && has_leading(port)
               ? index_list_join(instance->leading, index_list_slice(shape, 1, shape->count - 1))
               : shape;
}

static bool fits(const struct custom_operator *definition, const tensors *operands) {
    bool all = definition->operands.count == operands->count;
    for (int i = 0; all && i < operands->count; i++) {
        const struct custom_port *port = &definition->operands.items[i];
        const struct tensor *x = operands->items[i];
        all = x->dtype == port->dtype && (has_leading(port) ? x->rank >= port->rank - 1 : x->rank == port->rank);
    }
    return all;
}

static void put_port(struct text *text, const struct custom_port *port) {
    text_format(text, "%s[", dtype_name(port->dtype));
    for (int axis = 0; axis < port->rank; axis++)
        text_format(text, "%s%s", axis ? ", " : "", port->sizes[axis]);
    text_put(text, "]");
}

_Noreturn static void refuse_operands(const struct import_options *options, const struct custom_call *call) {
    struct text text = {call->builder->arena};
    for (int i = 0; i < call->operands.count; i++)
        text_format(&text, "%s%s%s", i ? ", " : "", dtype_name(call->operands.items[i]->dtype),
                    tensor_shape_text(call->builder, call->operands.items[i]->shape));
    text_put(&text, "), but");
    for (int i = 0; i < options->operator_count; i++) {
        const struct custom_operator *definition = &options->operators[i];
        if (strcmp(definition->name, call->name) != 0)
            continue;
        text_format(&text, "\n  %s takes (", definition->path);
        for (int j = 0; j < definition->operands.count; j++) {
            text_put(&text, j ? ", " : "");
            put_port(&text, &definition->operands.items[j]);
        }
        text_put(&text, ")");
    }
    tensor_fail(call->builder, "its operands are (%s", text_string(&text));
}

static struct tensor *default_of(const struct custom_instance *instance, const struct custom_port *port) {
    const char *text = port->otherwise, *quoted = tensor_quote(instance->builder, port->name);
    if (!text)
        custom_fail(instance, "the node lacks the attribute %s, which has no default", quoted);
    text = !strcmp(text, "true") ? "1" : !strcmp(text, "false") ? "0" : text;
    char *end = NULL;
    bool is_float = dtype_is_float(port->dtype);
    union scalar value =
        is_float ? (union scalar){.real = strtod(text, &end)} : (union scalar){.integer = strtoll(text, &end, 10)};
    if (end == text || *end || port->rank)
        custom_fail(instance, "the default of %s must be one number of its type, and only a scalar may have one",
                    quoted);
    return tensor_splat(instance->builder, is_float ? DTYPE_F64 : DTYPE_I64, index_list_empty(instance->builder->pool),
                        value);
}

static void bind_attribute(struct custom_instance *instance, const struct custom_port *port, struct tensor *value) {
    struct tensor_builder *builder = instance->builder;
    const char *quoted = tensor_quote(builder, port->name);
    if (value->rank != port->rank || (dtype_is_float(value->dtype) && !dtype_is_float(port->dtype))) {
        struct text wanted = {builder->arena};
        put_port(&wanted, port);
        custom_fail(instance, "the attribute %s must be %s, but the node's is %s%s", quoted, text_string(&wanted),
                    dtype_name(value->dtype), tensor_shape_text(builder, value->shape));
    }
    if (!port->rank && !dtype_is_float(port->dtype)) {
        const struct index *number = tensor_to_index(tensor_cast(value, DTYPE_I64), quoted);
        custom_require_fit(instance, number, port->dtype, arena_format(builder->arena, "the attribute %s", quoted));
        map_put_string(&instance->sizes, port->name, number);
    }
    map_put_pointer(&instance->values, port, tensor_cast(value, port->dtype));
}

// An attribute that the definition does not know would be ignored, and so change nothing.
static void bind_attributes(struct custom_instance *instance, const struct custom_call *call) {
    const custom_ports *ports = &instance->definition->attributes;
    for (int i = 0; i < call->attributes.count; i++) {
        const struct custom_attribute *given = &call->attributes.items[i];
        int found = 0;
        while (found < ports->count && strcmp(ports->items[found].name, given->name) != 0)
            found++;
        if (found == ports->count)
            custom_fail(instance, "the node has the attribute %s, which the definition does not declare",
                        tensor_quote(call->builder, given->name));
        bind_attribute(instance, &ports->items[found], given->value);
    }
    for (int i = 0; i < ports->count; i++)
        if (!map_get_pointer(&instance->values, &ports->items[i]))
            bind_attribute(instance, &ports->items[i], default_of(instance, &ports->items[i]));
}

static void learn_sizes(struct custom_instance *instance, const custom_ports *ports) {
    for (int i = 0; i < ports->count; i++) {
        const struct tensor *x = map_get_pointer(&instance->values, &ports->items[i]);
        for (int axis = 0; axis < x->rank; axis++) {
            const char *name = custom_bare_name(instance->builder->arena, ports->items[i].sizes[axis]);
            if (name && !map_get_string(&instance->sizes, name))
                map_put_string(&instance->sizes, name, x->sizes[axis]);
        }
    }
}

static void check_sizes(struct custom_instance *instance, const custom_ports *ports) {
    struct tensor_builder *builder = instance->builder;
    for (const struct custom_port *port = ports->items; port && port < ports->items + ports->count; port++) {
        struct tensor *x = map_get_pointer(&instance->values, port);
        const struct index_list *shape = custom_shape(instance, port);
        for (int axis = 0; axis < x->rank; axis++)
            tensor_require_equal(builder, x->sizes[axis], shape->items[axis],
                                 arena_format(builder->arena, "axis %d of %s and its size in %s, `%s`,", axis,
                                              tensor_quote(builder, port->name), instance->definition->path,
                                              port->sizes[axis]));
        map_put_pointer(&instance->values, port, tensor_broadcast(x, shape));
    }
}

tensors custom_apply(const struct import_options *options, const struct custom_call *call) {
    const struct custom_operator *definition = options->operators, *end = definition + options->operator_count;
    while (definition < end && (strcmp(definition->name, call->name) != 0 || !fits(definition, &call->operands)))
        definition++;
    if (definition == end)
        refuse_operands(options, call);
    struct custom_instance instance = {call->builder, definition, {call->builder->arena}, {call->builder->arena}};
    for (int i = 0; i < call->operands.count; i++) {
        const struct custom_port *port = &definition->operands.items[i];
        struct tensor *x = call->operands.items[i];
        if (has_leading(port)) {
            if (!instance.leading)
                instance.leading = index_list_slice(x->shape, 0, x->rank - port->rank + 1);
            x = tensor_merge_axes(x, 0, x->rank - port->rank + 1);
        }
        map_put_pointer(&instance.values, port, x);
    }
    bind_attributes(&instance, call);
    learn_sizes(&instance, &definition->operands);
    learn_sizes(&instance, &definition->attributes);
    check_sizes(&instance, &definition->operands);
    check_sizes(&instance, &definition->attributes);
    return definition->graph ? custom_inline(&instance) : custom_launch(&instance);
}
