// Matches --state's patterns against a graph's names, and checks that each output can stand in for its input.
#include "compiler/state.h"

#include "ir/builder.h"
#include "ir/port.h"
#include "ir/state.h"
#include "ir/text.h"

#include <string.h>

// Matching backtracks over the stars.
enum { MOST_STARS = 4, MOST_LISTED = 8 };

static int count_stars(const char *pattern) {
    int count = 0;
    for (; *pattern; pattern++)
        count += *pattern == '*';
    return count;
}

bool state_check_pattern(struct state_pattern pattern, struct error *error) {
    if (count_stars(pattern.output) != count_stars(pattern.input) || count_stars(pattern.output) > MOST_STARS)
        return error_set(error, "the state '%s=%s' must have as many * on each side, and at most %d", pattern.output,
                         pattern.input, MOST_STARS);
    return true;
}

struct span {
    const char *start;
    size_t length;
};

// Each star takes as little as it can.
static bool match(const char *pattern, const char *name, struct span *spans) {
    size_t plain = strcspn(pattern, "*");
    if (strncmp(pattern, name, plain) != 0)
        return false;
    if (!pattern[plain])
        return !name[plain];
    for (*spans = (struct span){name + plain, 0}; !match(pattern + plain + 1, spans->start + spans->length, spans + 1);
         spans->length++)
        if (!spans->start[spans->length])
            return false;
    return true;
}

static const char *fill_in(struct arena *arena, const char *pattern, const struct span *spans) {
    struct text name = {arena};
    for (; *pattern; spans += *pattern++ == '*')
        text_append(&name, *pattern == '*' ? spans->start : pattern, *pattern == '*' ? spans->length : 1);
    return text_string(&name);
}

static const char *list_names(struct ir_module *graph, enum ir_op op) {
    struct text names = {&graph->arena};
    int count = 0;
    ir_for_nodes (node, graph->main.body)
        if (node->op == op && count++ < MOST_LISTED)
            text_format(&names, "%s'%s'", names.length ? ", " : "", node->name);
    text_put(&names, count > MOST_LISTED ? ", ..." : count ? "" : "none");
    return text_string(&names);
}

static const char *describe(struct arena *arena, const struct ir_node *port) {
    struct text text = {arena};
    text_format(&text, "'%s' is %s", port->name, dtype_name(ir_port_dtype(port)));
    ir_print_indices(&text, ir_port_shape(port));
    return text_string(&text);
}

static bool can_follow(const struct ir_node *output, const struct ir_node *input) {
    const struct index_list *after = ir_port_shape(output), *before = ir_port_shape(input);
    bool fits = ir_port_dtype(output) == ir_port_dtype(input) && after->count == before->count;
    for (int axis = 0; fits && axis < after->count; axis++)
        fits = after->items[axis]->low <= before->items[axis]->high &&
               after->items[axis]->high >= before->items[axis]->low;
    return fits;
}

static bool add_pair(struct ir_builder *builder, const struct ir_node *output, const char *name, struct error *error) {
    struct ir_module *graph = builder->module;
    struct ir_node state = {OP_STATE, .state = {output->name, name}};
    const struct ir_node *input = ir_state_port(graph, &state, true);
    ir_nodes states = ir_states(builder->arena, graph);
    if (!input)
        return error_set(error, "--state pairs the output '%s' with '%s', which is not one of the model's inputs: %s",
                         output->name, name, list_names(graph, OP_INPUT));
    if (ir_state_port(graph, &state, false) != output)
        return error_set(error, "--state names '%s', which is the name of several outputs", output->name);
    if (ir_state_of(&states, output) && ir_state_of(&states, output) == ir_state_of(&states, input))
        return true;
    if (ir_state_of(&states, output) || ir_state_of(&states, input))
        return error_set(error, "--state pairs '%s' twice", ir_state_of(&states, output) ? output->name : name);
    if (!can_follow(output, input))
        return error_set(error, "the output %s, so it cannot be the next run's input where %s%s",
                         describe(builder->arena, output), describe(builder->arena, input),
                         ir_port_dtype(output) == ir_port_dtype(input) ? "; a size that grows needs a range" : "");
    ir_append(builder, state);
    return true;
}

bool state_add_pairs(struct ir_module *graph, struct state_pattern pattern, struct error *error) {
    if (graph->level != IR_GRAPH)
        return error_set(error, "--state acts on a graph, and this text is at the %s level",
                         ir_level_name(graph->level));
    struct ir_builder builder = ir_build_main(graph);
    ir_nodes outputs = {0};
    ir_collect(builder.arena, graph->main.body, OP_OUTPUT, &outputs);
    bool matches = false;
    for (int i = 0; i < outputs.count; i++) {
        struct span spans[MOST_STARS + 1] = {0};
        if (!match(pattern.output, outputs.items[i]->name, spans))
            continue;
        matches = true;
        if (!add_pair(&builder, outputs.items[i], fill_in(builder.arena, pattern.input, spans), error))
            return false;
    }
    return matches || error_set(error, "--state '%s' matches none of the model's outputs: %s", pattern.output,
                                list_names(graph, OP_OUTPUT));
}
