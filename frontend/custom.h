// Operators that the user supplies, as a graph in the IR or as a kernel of their own. Every importer asks here first.
#ifndef STAIR_FRONTEND_CUSTOM_H
#define STAIR_FRONTEND_CUSTOM_H

#include "frontend/options.h"
#include "frontend/tensor/tensor.h"

// An operand, attribute or result. Each size is a formula; one that is only a new name gives that name its value.
struct custom_port {
    const char *name;
    enum dtype dtype;
    int rank;
    const char *sizes[INDEX_MAX_RANK];
    const char *otherwise; // An attribute's default, or NULL.
};

typedef VECTOR(struct custom_port) custom_ports;

// A kernel and how to launch it. All but the first two are formulas.
struct custom_launch {
    const char *files, *entry; // As in the op `external`.
    const char *grid[3], *block[3], *shared_bytes;
    VECTOR(const char *) arguments; // Each is a port's name, or an integer type and a formula.
};

// Definitions that share a name are told apart by their operands' types and ranks.
struct custom_operator {
    const char *name, *path;
    custom_ports operands, attributes, results;
    // One of these:
    const struct ir_module *graph;
    const struct custom_launch *launch;
};

// Reads a port's type from text such as "f32[rows, 2*columns]" or "i64 = 3". Returns whether it could.
bool custom_read_port(struct arena *arena, const char *text, struct custom_port *port);
// Fills in a definition's ports from its graph, which is verified.
bool custom_read_graph(struct arena *arena, struct custom_operator *definition, struct error *error);

// A node of a model. An attribute's value is a constant, or is made of sizes.
struct custom_call {
    struct tensor_builder *builder;
    const char *name; // DOMAIN.NAME, or NAME in ONNX's default domain.
    tensors operands;
    VECTOR(struct custom_attribute {
        const char *name;
        struct tensor *value;
    })
    attributes;
};

bool custom_is_defined(const struct import_options *options, const char *name);
// The results of the first definition that fits.
tensors custom_apply(const struct import_options *options, const struct custom_call *call);

#endif
