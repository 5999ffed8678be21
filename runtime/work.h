// Counts the work of a step from the plan alone, for reports.
#ifndef STAIR_RUNTIME_WORK_H
#define STAIR_RUNTIME_WORK_H

#include "runtime/plan.h"

// Adds a term that is positive. A stored plan may hold any number, so the sum stops at the largest.
void work_add(int64_t *sum, int64_t term);
// Whether an argument names a buffer that no earlier one of the step does.
bool work_is_new_buffer(const Plan__Step *step, size_t place);
// The size of all the distinct buffers that a launch takes.
int64_t work_launch_bytes(const struct plan_values *values, const Plan__Variant *variant, const Plan__Step *step);
// What a kernel's products run on: "f32", "tf32", "f16" and so on.
const char *work_unit_name(Plan__Kernel__Unit unit);

#endif
