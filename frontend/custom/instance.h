// One use of a custom operator's definition.
#ifndef STAIR_FRONTEND_CUSTOM_INSTANCE_H
#define STAIR_FRONTEND_CUSTOM_INSTANCE_H

#include "frontend/custom.h"

struct custom_instance {
    struct tensor_builder *builder;
    const struct custom_operator *definition;
    struct map sizes;                 // Indices by name.
    struct map values;                // The tensors of operands and attributes, by port.
    const struct index_list *leading; // The axes that the size `leading` stands for, or NULL.
};

// Fails with the definition's path in front of the message.
_Noreturn void custom_fail(const struct custom_instance *instance, const char *format, ...) PRINTF_LIKE(2, 3);
// Has the value checked to lie in a range, or to be one of an integer type's. `what` names it.
void custom_require_range(const struct custom_instance *instance, const struct index *value, int64_t low, int64_t high,
                          const char *what);
void custom_require_fit(const struct custom_instance *instance, const struct index *value, enum dtype dtype,
                        const char *what);
// A result's shape with its leading axes apart again.
const struct index_list *custom_spread(const struct custom_instance *instance, const struct custom_port *port,
                                       const struct index_list *shape);

// formula.c

// The name that a formula consists of, or NULL.
const char *custom_bare_name(struct arena *arena, const char *formula);
// Sums, products, / and % (which round down), min and max, of numbers and the instance's sizes.
const struct index *custom_evaluate(const struct custom_instance *instance, const char *formula);
const struct index_list *custom_shape(const struct custom_instance *instance, const struct custom_port *port);

// inline.c and launch.c give the results.

tensors custom_inline(const struct custom_instance *instance);
tensors custom_launch(const struct custom_instance *instance);

#endif
