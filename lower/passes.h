// Every pass. Each lives in the folder of the level that it reads.
#ifndef STAIR_LOWER_PASSES_H
#define STAIR_LOWER_PASSES_H

#include "ir/builder.h"
#include "lower/lower.h"

extern const struct ir_pass keep_f32_pass, simplify_pass, orders_pass, attention_pass, integer_products_pass,
    merge_pass, split_reductions_pass, precision_pass, widen_groups_pass, tabulate_pass, state_pass, fork_pass,
    fuse_pass;
extern const struct ir_pass split_axes_pass, schedule_pass;
extern const struct ir_pass distribute_pass;
extern const struct ir_pass workspace_pass;

#endif
