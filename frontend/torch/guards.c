// Tracing follows one path through the model's Python, and records what it assumed about sizes as Python expressions,
// such as (L['x'].size()[0] % 2) == 0. This makes them requirements, so that a run on other sizes is refused.
#include "frontend/tensor/elements.h"
#include "frontend/torch/importer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_GUARD = 64 };

// Each function gives NULL for what it cannot read. Truth is 0 or 1.
struct parser {
    struct index_pool *pool;
    const struct map *inputs;
    const char *at;
    int depth;
    const struct index *remainder; // What the last operator gave, if that was %.
};

static bool accept(struct parser *parser, const char *text) {
    parser->at += strspn(parser->at, " ");
    bool matches = !strncmp(parser->at, text, strlen(text));
    parser->at += matches ? strlen(text) : 0;
    return matches;
}

static const struct index *combine(enum ir_op op, const struct index *a, const struct index *b) {
    if (!a || !b)
        return NULL;
    if ((op == OP_DIV || op == OP_REM) && b->low > 0)
        return (op == OP_DIV ? index_div : index_mod)(a, b);
    return elements_combine(op, op == OP_AND || op == OP_OR || op == OP_NOT ? DTYPE_BOOL : DTYPE_I64, a, b);
}

// After "L": ['inputs'][0].size()[1] is axis 1 of the input that the graph calls inputs_0.
static const struct index *read_input(struct parser *parser) {
    char name[256];
    size_t length = 0;
    for (; *parser->at == '[' && length < sizeof name; parser->at += *parser->at == ']') {
        name[length++] = '_';
        for (parser->at++; *parser->at && *parser->at != ']' && length < sizeof name; parser->at++)
            if (*parser->at != '\'')
                name[length++] = isalnum((unsigned char)*parser->at) ? (char)tolower((unsigned char)*parser->at) : '_';
    }
    const struct torch_value *input = length ? map_get(parser->inputs, name + 1, length - 1) : NULL;
    struct tensor *x = input ? input->tensor : NULL;
    if (x && input->kind == TORCH_NUMBER)
        return x->elements && x->dtype == DTYPE_I64 ? tensor_to_index(x, "an integer input") : NULL;
    if (!x || !accept(parser, ".size()["))
        return NULL;
    char *end = NULL;
    int64_t axis = strtoll(parser->at, &end, 10);
    parser->at = end;
    return accept(parser, "]") && axis >= 0 && axis < x->rank ? x->sizes[axis] : NULL;
}

static const struct index *read_expression(struct parser *parser, int precedence);

static const struct index *read_operand(struct parser *parser) {
    enum { COMPARISON = 3, UNARY = 6 };
    if (accept(parser, "L"))
        return read_input(parser);
    bool is_max = accept(parser, "max("), is_min = !is_max && accept(parser, "min(");
    if (is_max || is_min || accept(parser, "(")) {
        const struct index *value = read_expression(parser, 1);
        while (value && (is_max || is_min) && accept(parser, ","))
            value = combine(is_max ? OP_MAX : OP_MIN, value, read_expression(parser, 1));
        return accept(parser, ")") ? value : NULL;
    }
    bool is_not = accept(parser, "not");
    if (is_not || accept(parser, "-")) {
        const struct index *value = read_expression(parser, is_not ? COMPARISON : UNARY);
        return combine(is_not ? OP_NOT : OP_NEG, value, value);
    }
    char *end = NULL;
    int64_t number = strtoll(parser->at, &end, 10);
    bool is_number = isdigit((unsigned char)*parser->at);
    parser->at = end;
    return is_number ? index_constant(parser->pool, number) : NULL;
}

static const struct index *read_expression(struct parser *parser, int precedence) {
    static const struct {
        const char *text;
        int precedence;
        enum ir_op op;
        bool swaps;
    } operators[] = {
        {"or", 1, OP_OR},       {"and", 2, OP_AND}, {"==", 3, OP_EQ},      {"!=", 3, OP_NE}, {"<=", 3, OP_LE},
        {">=", 3, OP_LE, true}, {"<", 3, OP_LT},    {">", 3, OP_LT, true}, {"+", 4, OP_ADD}, {"-", 4, OP_SUB},
        {"*", 5, OP_MUL},       {"//", 5, OP_DIV},  {"%", 5, OP_REM},
    };
    const struct index *value = ++parser->depth < DEEPEST_GUARD ? read_operand(parser) : NULL;
    for (size_t i = 0; value && i < COUNT_OF(operators);) {
        if (operators[i].precedence < precedence || !accept(parser, operators[i].text)) {
            i++;
            continue;
        }
        const struct index *right = read_expression(parser, operators[i].precedence + 1);
        // Tracing takes every open size to be other than 1, but the graph is right for 1 as well. A remainder is no
        // size: the model's own code has asked about it.
        if (operators[i].op == OP_NE && right && index_is(right, 1) && value != parser->remainder)
            value = right;
        else
            value =
                operators[i].swaps ? combine(operators[i].op, right, value) : combine(operators[i].op, value, right);
        parser->remainder = operators[i].op == OP_REM ? value : NULL;
        i = 0;
    }
    parser->depth--;
    return value;
}

void torch_require_guards(struct torch_importer *importer, const struct torch_value *inputs) {
    struct tensor_builder *builder = importer->builder;
    const struct torch_program *program = importer->program;
    struct map by_name = {builder->arena};
    for (int i = 0, position = 0; i < program->graph->inputs.count; i++) {
        const char *name = program->graph->inputs.items[i].name;
        if (name)
            map_put_string(&by_name, name, &inputs[i]);
        if (!program->inputs[i].target)
            map_put_string(&by_name, arena_format(builder->arena, "flat_args_%d", position++), &inputs[i]);
    }
    for (int i = 0; i < program->guards.count; i++) {
        const char *text = program->guards.items[i].string;
        struct parser parser = {builder->pool, &by_name, text};
        const struct index *truth = read_expression(&parser, 1);
        if (truth && !*parser.at)
            tensor_require(
                builder, index_add_by(truth, -1),
                arena_format(builder->arena,
                             "the inputs' shapes must meet the condition %s, under which the program was traced",
                             tensor_quote(builder, text)));
    }
}
