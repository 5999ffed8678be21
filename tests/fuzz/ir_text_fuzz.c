// Feeds the IR's parser and verifiers. What they accept must print, and read back to the same text.
#include "ir/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_round_trip(const struct ir_module *module, struct error *error) {
    struct text first = {&module->context->arena}, second = {&module->context->arena};
    ir_print_module(&first, module);
    const struct ir_module *again = ir_parse(module->context, "printed", first.bytes, first.length, error);
    if (again)
        ir_print_module(&second, again);
    // The printer's parentheses can take an index that was just within the limit past it.
    if (again ? strcmp(first.bytes, second.bytes) != 0 : !strstr(error->message, "nests more than")) {
        fprintf(stderr, "%s\nreads back as\n%s%s\n", first.bytes, text_string(&second), error->message);
        abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    struct ir_context context;
    struct error error = {0};
    ir_context_init(&context, NULL);
    const struct ir_module *module = ir_parse(&context, "input", (const char *)bytes, length, &error);
    if (!module != error.failed || (module && !ir_is_text(bytes, length)))
        abort();
    if (module)
        check_round_trip(module, &error);
    ir_context_release(&context);
    return 0;
}
