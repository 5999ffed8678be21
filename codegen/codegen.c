// Compiles a module's kernels side by side.
#include "codegen/codegen.h"

struct codegen_kernel *codegen_compile(const struct ir_module *module, const struct codegen_options *options,
                                       struct arena *arena, struct error *error) {
    (void)module, (void)options, (void)arena;
    error_set(error, "code generation is not written yet");
    return NULL;
}
