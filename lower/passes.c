// The standard order of the passes.
#include "lower/passes.h"

#include "support/text.h"

#include <string.h>

// clang-format off
static const struct ir_pass *const passes[] = {
    // graph
    &keep_f32_pass, &simplify_pass, &orders_pass, &attention_pass, &integer_products_pass, &merge_pass, &precision_pass,
    &widen_groups_pass, &tabulate_pass, &state_pass, &fork_pass,
    // loop
    &split_axes_pass, &schedule_pass,
    // tile
    &workspace_pass, &distribute_pass,
};
// clang-format on

// The fork pass runs these for each arm.
static const struct ir_pass *const inner_passes[] = {&split_reductions_pass, &fuse_pass};

static const struct ir_pass *pass_at(size_t i) {
    return i < COUNT_OF(passes) ? passes[i] : inner_passes[i - COUNT_OF(passes)];
}

const struct ir_pass *lower_find_pass(const char *name, struct error *error) {
    const size_t count = COUNT_OF(passes) + COUNT_OF(inner_passes);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(pass_at(i)->name, name))
            return pass_at(i);
    struct arena arena = {0};
    struct text names = {&arena};
    for (size_t i = 0; i < count; i++)
        text_format(&names, "%s%s", i ? ", " : "", pass_at(i)->name);
    error_set(error, "unknown pass '%s'; the passes are %s", name, text_string(&names));
    arena_release(&arena);
    return NULL;
}

struct ir_pipeline lower_pipeline(enum ir_level from, enum ir_level to, const struct lower_options *options) {
    struct ir_pipeline pipeline = {passes, 0, options};
    for (size_t i = 0; i < COUNT_OF(passes); i++) {
        if (passes[i]->reads < from)
            pipeline.passes++;
        else if (passes[i]->reads < to)
            pipeline.count++;
    }
    return pipeline;
}
