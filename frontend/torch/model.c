// The importer's entry points: the program's file, its survey and its outputs.
#include "frontend/torch.h"
#include "frontend/torch/importer.h"
#include "frontend/unsupported.h"
#include "ir/source.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool torch_is_archive(const void *bytes, size_t length) {
    return length >= 4 && !memcmp(bytes, "PK\3\4", 4);
}

static void survey(const struct torch_importer *importer, const struct torch_graph *graph,
                   struct unsupported_list *list) {
    for (const struct torch_call *call = graph->calls; call < graph->calls + graph->call_count; call++) {
        enum torch_form form = FORM_PLAIN;
        if (!torch_find_operator(importer, call->target, &form))
            unsupported_note(list, call->target, call->label, torch_refusal_reason(call->target));
        for (int i = 0; i < call->arguments.count; i++)
            if (call->arguments.items[i].graph)
                survey(importer, call->arguments.items[i].graph, list);
    }
}

static const char *input_name(const struct torch_program *program, int position) {
    const char *target = program->inputs[position].target;
    return target ? target : program->graph->inputs.items[position].name;
}

// A program that was functionalised returns the new values of what it changes.
static void write_back(struct torch_importer *importer, const struct torch_value *inputs, const struct torch_role *role,
                       struct tensor *value) {
    const struct torch_program *program = importer->program;
    for (int i = 0; i < program->graph->inputs.count && role->target && value && strstr(role->kind, "_mutation"); i++) {
        if (!inputs[i].alias || strcmp(input_name(program, i), role->target) != 0)
            continue;
        struct tensor *old = torch_read(importer, inputs[i].alias);
        torch_write(importer, inputs[i].alias, tensor_broadcast(tensor_cast(value, old->dtype), old->shape));
        return;
    }
    tensor_fail(importer->builder,
                "it has an output of the kind %s, which is not supported; export the model for inference",
                tensor_quote(importer->builder, role->kind));
}

static bool shares_storage(struct torch_importer *importer, int position) {
    const struct torch_program *program = importer->program;
    const struct torch_weight *own = map_get_string(&program->weights, input_name(program, position));
    for (int i = 0; i < program->graph->inputs.count && own && program->inputs[position].target; i++) {
        const char *target = program->inputs[i].target;
        const struct torch_weight *other = target && i != position ? map_get_string(&program->weights, target) : NULL;
        if (other && !strcmp(other->entry, own->entry))
            return true;
    }
    return false;
}

// A compiled model keeps nothing between runs, so what the program changes must be an input, and is an output too.
static void output_changed_input(struct torch_importer *importer, int position, struct tensor *value,
                                 bool is_supplied) {
    struct tensor_builder *builder = importer->builder;
    const char *name = input_name(importer->program, position);
    if (shares_storage(importer, position))
        tensor_fail(builder,
                    "the program changes %s, which shares its storage with another weight; that is not supported",
                    tensor_quote(builder, name));
    if (!is_supplied) {
        struct text shape = {builder->arena};
        for (int axis = 0; axis < value->rank; axis++)
            text_format(&shape, "%s%" PRId64, axis ? "x" : "", value->sizes[axis]->constant);
        tensor_fail(
            builder,
            "the program changes its %s %s, and a compiled model keeps no state between runs. If the model was "
            "in training mode, call eval() before exporting it. Otherwise add --shape %.200s=%s, which makes that "
            "an input, with its new value as the output %.200s.updated",
            importer->program->inputs[position].kind, tensor_quote(builder, name), name, text_string(&shape), name);
    }
    tensor_output(value, arena_format(builder->arena, "%s.updated", name));
}

static void build(struct import *import, void *state) {
    struct torch_importer *importer = state;
    struct tensor_builder *builder = &import->builder;
    const struct torch_program *program = importer->program;
    const struct torch_graph *graph = program->graph;
    *importer = (struct torch_importer){importer->program,
                                        importer->file,
                                        importer->options,
                                        builder,
                                        .symbols = {builder->arena},
                                        .formulas = {builder->arena},
                                        .softmaxes = {builder->arena},
                                        .nonzeros = {builder->arena}};
    torch_index_operators(importer);
    struct unsupported_list unsupported = {builder, {builder->arena}};
    survey(importer, graph, &unsupported);
    unsupported_refuse(&unsupported);

    bool *supplied = ARENA_ARRAY(builder->arena, bool, graph->inputs.count);
    const struct torch_value *inputs = torch_define_inputs(importer, import, supplied);
    torch_require_guards(importer, inputs);
    const struct torch_value *outputs = torch_import_graph(importer, graph, graph->inputs.count, inputs);
    int count = 0;
    for (int i = 0; i < graph->outputs.count; i++) {
        if (strcmp(program->outputs[i].kind, "user_output") != 0)
            write_back(importer, inputs, &program->outputs[i], outputs[i].tensor);
        else if (outputs[i].tensor)
            tensor_output(outputs[i].tensor, arena_format(builder->arena, "output_%d", count++));
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        if (!inputs[i].alias || !inputs[i].alias->writes)
            continue;
        output_changed_input(importer, i, inputs[i].alias->tensor, supplied[i]);
        count++;
    }
    if (!count)
        tensor_fail(builder, "its graph has no outputs");
}

static struct ir_module *import_program(struct ir_context *context, const char *name, const void *bytes, size_t length,
                                        struct torch_importer *importer, struct error *error) {
    // The program lives in a module's arena, which the context frees even if memory runs out.
    struct ir_module *scratch = ir_module_create(context, IR_GRAPH), *module = NULL;
    importer->program = torch_read_program(&scratch->arena, bytes, length, error);
    if (length)
        ir_source_done(context, bytes, (int64_t)length);
    if (importer->program)
        module = import_run(context, importer->options, error, build, importer);
    if (!module && importer->call)
        import_blame(&scratch->arena, error, importer->call->label, importer->call->target);
    if (!module)
        error_prefix(error, "%s: ", name);
    ir_module_destroy(scratch);
    return module;
}

struct ir_module *torch_import_bytes(struct ir_context *context, const char *name, const void *bytes, size_t length,
                                     const struct import_options *options, struct error *error) {
    return import_program(context, name, bytes, length, &(struct torch_importer){.options = options}, error);
}

struct ir_module *torch_import(struct ir_context *context, const char *path, const struct import_options *options,
                               struct error *error) {
    char file[PATH_MAX];
    struct stat status;
    if (!realpath(path, file) || stat(file, &status)) {
        error_set(error, "cannot open '%s': %s", path, strerror(errno));
        return NULL;
    }
    const void *bytes = ir_source_map(context, file, 0, status.st_size, error);
    struct torch_importer importer = {.file = file, .options = options};
    return bytes ? import_program(context, path, bytes, (size_t)status.st_size, &importer, error) : NULL;
}
