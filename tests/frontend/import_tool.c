// Imports a model, prints its graph and runs it on the graph evaluator, so that the importer is tested on its own.
//
//   import_tool --operators | --torch-operators
//   import_tool MODEL [--dim NAME LOW HIGH]... [--shape|--bind|--example NAME TYPE SIZES FILE]... [--run FOLDER]
//
// A MODEL named *.pt2 goes to the PyTorch importer.
// SIZES are separated by commas, and FILE holds raw elements. --run writes FOLDER/N and FOLDER/N.type for output N.
#include "frontend/onnx.h"
#include "frontend/torch.h"
#include "ir/builder.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "support/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_input(struct arena *arena, char **words, struct import_input *input, struct error *error) {
    int64_t *sizes = ARENA_ARRAY(arena, int64_t, strlen(words[3]));
    *input = (struct import_input){words[0][2] == 's'   ? IMPORT_SHAPE
                                   : words[0][2] == 'b' ? IMPORT_BIND
                                                        : IMPORT_EXAMPLE,
                                   words[1], 0, sizes, (enum dtype)strtol(words[2], NULL, 10)};
    for (char *at = words[3]; *at; at += *at == ',')
        sizes[input->rank++] = strtoll(at, &at, 10);
    struct mapped_file file = {0};
    if (input->role != IMPORT_SHAPE && !file_map(&file, words[4], error))
        return false;
    input->data = arena_copy(arena, file.bytes, file.size, 1);
    file_unmap(&file);
    return true;
}

static const struct import_input *example_for(const struct import_options *options, const struct ir_node *input) {
    for (int i = 0; i < options->input_count; i++)
        if (options->inputs[i].role == IMPORT_EXAMPLE && !strcmp(options->inputs[i].model_name, input->name))
            return &options->inputs[i];
    return NULL;
}

// The copier substitutes for the symbols in attributes. Types, and the extents of axes, are left to this.
static struct ir_node *with_fixed_sizes(struct ir_copier *copier, const struct ir_node *node) {
    struct ir_node copy = ir_mapped(copier, node);
    if (node->type->kind != IR_TENSOR)
        return ir_append(copier->builder, copy);
    const struct index_list *shape = index_list_substitute(node->type->shape, &copier->bindings);
    copy.type = ir_tensor_type(copier->builder->context, node->type->dtype, shape);
    for (int i = 0; ir_ops[node->op].attributes[i].name; i++) {
        if (ir_ops[node->op].attributes[i].kind == IR_ATTRIBUTE_INDEX)
            copy.attributes[i].index = index_at(copy.attributes[i].index, index_identity(shape));
        else if (ir_ops[node->op].attributes[i].kind == IR_ATTRIBUTE_INDICES)
            copy.attributes[i].indices = index_list_at(copy.attributes[i].indices, index_identity(shape));
    }
    return ir_emit(copier->builder, copy);
}

static struct ir_module *specialize(struct ir_module *module, const struct import_options *options) {
    struct ir_module *fixed = ir_module_create(module->context, IR_GRAPH);
    struct ir_builder builder = ir_build_main(fixed);
    struct ir_copier copier = ir_copier(&builder, module);
    copier.replace = with_fixed_sizes;
    ir_for_nodes (node, module->main.body) {
        const struct import_input *example = node->op == OP_INPUT ? example_for(options, node) : NULL;
        for (int axis = 0; example && axis < example->rank; axis++)
            for (int i = 0; i < module->symbols.count; i++)
                if (module->symbols.items[i] == node->type->shape->items[axis])
                    index_bind(&copier.bindings, module->symbols.items[i],
                               index_constant(builder.pool, example->sizes[axis]));
    }
    ir_copy_contents(&copier, module->main.body);
    return fixed;
}

static bool write_output(struct ir_context *context, const struct ir_node *value, const struct map *inputs,
                         const char *path, struct error *error) {
    const struct index_list *shape = value->type->shape;
    size_t length = (size_t)(index_list_product(shape)->constant * dtype_size(value->type->dtype));
    void *bytes = arena_allocate(&context->arena, length, 1);
    struct text type = {&context->arena};
    text_format(&type, "%d", value->type->dtype);
    for (int axis = 0; axis < shape->count; axis++)
        text_format(&type, " %" PRId64, shape->items[axis]->constant);
    return ir_evaluate(context, value, inputs, NULL, bytes, error) && file_write(path, bytes, length, error) &&
           file_write(arena_format(&context->arena, "%s.type", path), type.bytes, type.length, error);
}

static bool run(struct ir_module *module, const struct import_options *options, const char *folder,
                struct error *error) {
    struct ir_context *context = module->context;
    struct map inputs = {&context->arena};
    int outputs = 0;
    module = specialize(module, options);
    ir_for_nodes (node, module->main.body) {
        const struct import_input *example = node->op == OP_INPUT ? example_for(options, node) : NULL;
        if (example && node->type->shape != index_list_of_numbers(&context->indices, example->rank, example->sizes))
            return error_set(error, "input %s has the wrong shape", node->name);
        if (example)
            map_put_pointer(&inputs, node, example->data);
        for (int i = 0; node->op == OP_REQUIRE && i < node->require.guards->count; i++)
            if (node->require.guards->items[i]->low < 0)
                return error_set(error, "a requirement fails: %s", node->require.message);
        if (node->op == OP_OUTPUT && !write_output(context, node->operands[0], &inputs,
                                                   arena_format(&context->arena, "%s/%d", folder, outputs++), error))
            return false;
    }
    return true;
}

static bool is_torch(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && !strcmp(extension, ".pt2");
}

static bool act(struct ir_context *context, int count, char **words, struct text *text, struct error *error) {
    if (count == 2 && (!strcmp(words[1], "--operators") || !strcmp(words[1], "--torch-operators"))) {
        (words[1][2] == 't' ? torch_print_operators : onnx_print_operators)(text);
        return true;
    }
    struct import_dimension *dimensions = ARENA_ARRAY(&context->arena, struct import_dimension, count);
    struct import_options options = {.inputs = ARENA_ARRAY(&context->arena, struct import_input, count), dimensions};
    const char *folder = NULL;
    for (int at = 2, length = 0; at < count; at += length) {
        length = !strcmp(words[at], "--run") ? 2 : !strcmp(words[at], "--dim") ? 4 : 5;
        if (at + length > count)
            return error_set(error, "%s needs more arguments", words[at]);
        if (length == 2)
            folder = words[at + 1];
        else if (length == 4)
            dimensions[options.dimension_count++] = (struct import_dimension){
                words[at + 1], strtoll(words[at + 2], NULL, 10), strtoll(words[at + 3], NULL, 10), -1};
        else if (!read_input(&context->arena, words + at, &options.inputs[options.input_count++], error))
            return false;
    }
    const char *path = count > 1 ? words[1] : "";
    struct ir_module *module = (is_torch(path) ? torch_import : onnx_import)(context, path, &options, error);
    if (!module)
        return false;
    if (!ir_verify(module, error))
        return error_prefix(error, "internal error: ");
    ir_print_module(text, module);
    return !folder || run(module, &options, folder, error) || error_prefix(error, "run: ");
}

int main(int count, char **words) {
    static struct error error;
    struct ir_context context;
    ir_context_init(&context, NULL);
    struct text text = {&context.arena};
    bool done = act(&context, count, words, &text, &error);
    fputs(text_string(&text), stdout);
    fputs(error.message, stderr);
    ir_context_release(&context);
    return !done;
}
