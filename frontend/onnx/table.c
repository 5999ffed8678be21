// Finds operators in the tables of their families, and prints those tables as the manual's page.
#include "frontend/onnx.h"
#include "frontend/onnx/importer.h"

#include <string.h>

static const struct {
    const char *title;
    const struct onnx_operator *operators;
} families[] = {
    {"Pointwise", onnx_pointwise_operators},
    {"Shapes and constants", onnx_shape_operators},
    {"Indexing", onnx_indexing_operators},
    {"Reductions and norms", onnx_reduction_operators},
    {"Products and attention", onnx_product_operators},
    {"Convolution, pooling and resampling", onnx_window_operators},
    {"Control flow", onnx_graph_operators},
};

bool onnx_is_default_domain(const char *domain) {
    return !domain || !*domain || !strcmp(domain, "ai.onnx");
}

const struct onnx_operator *onnx_find_operator(const Onnx__NodeProto *node) {
    if (!node->op_type || !onnx_is_default_domain(node->domain))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (const struct onnx_operator *row = families[i].operators; row->name; row++)
            if (*row->name == *node->op_type && !strcmp(row->name, node->op_type))
                return row;
    return NULL;
}

void onnx_print_operators(struct text *text) {
    text_format(text, "Stair reads opsets %d to %d of the default domain, and ONNX IR versions up to %d.\n",
                ONNX_OLDEST_OPSET, ONNX_NEWEST_OPSET, ONNX_NEWEST_IR_VERSION);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        text_format(text, "\n### %s\n\n", families[i].title);
        size_t line = text->length;
        for (const struct onnx_operator *row = families[i].operators; row->name; row++) {
            bool wraps = text->length - line + strlen(row->name) > 115;
            text_put(text, text->length == line ? "" : wraps ? ",\n" : ", ");
            line = wraps ? text->length : line;
            text_put(text, row->name);
        }
        text_put(text, "\n");
        const char *heading = "\n| Operator | Limits |\n|---|---|\n";
        for (const struct onnx_operator *row = families[i].operators; row->name; row++) {
            if (row->limits)
                text_format(text, "%s| %s | %s |\n", heading, row->name, row->limits);
            heading = row->limits ? "" : heading;
        }
    }
}
