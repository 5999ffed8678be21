// The standard order of the passes.
#include "lower/passes.h"

#include "support/text.h"

#include <string.h>

static const struct ir_pass *const passes[] = {
    &keep_f32_pass,   &simplify_pass,         &orders_pass,    &attention_pass,    &integer_products_pass,
    &merge_pass,      &split_reductions_pass, &precision_pass, &widen_groups_pass, &tabulate_pass,
    &state_pass,
    &fuse_pass, // graph
    &split_axes_pass,
    &schedule_pass, // loop
    &workspace_pass,
    &distribute_pass, // tile
};

const struct ir_pass *lower_find_pass(const char *name, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(passes); i++)
        if (!strcmp(passes[i]->name, name))
            return passes[i];
    struct arena arena = {0};
    struct text names = {&arena};
    for (size_t i = 0; i < COUNT_OF(passes); i++)
        text_format(&names, "%s%s", i ? ", " : "", passes[i]->name);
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
