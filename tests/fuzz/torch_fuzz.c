// Any bytes are refused by the PyTorch importer, or give a module that verifies. Mutating an archive seldom keeps its
// sizes right, so bytes that start as JSON does are first wrapped in one, as its model.json.
#include "frontend/torch.h"
#include "ir/verify.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void put_number(struct text *text, uint64_t value, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        text_append(text, &(char){(char)(i < sizeof value ? value >> 8 * i : 0)}, 1);
}

// What a local header and a directory entry share: stored, and with no checksum.
static void put_description(struct text *text, const char *name, size_t length) {
    put_number(text, 0, 14);
    put_number(text, length, 4);
    put_number(text, length, 4);
    put_number(text, strlen(name), 4);
}

static struct text wrap(struct arena *arena, const char *model, size_t length) {
    static const char *const names[] = {"m/models/model.json", "m/data/weights/model_weights_config.json",
                                        "m/data/constants/model_constants_config.json"};
    static const char no_weights[] = "{\"config\": {}}";
    struct text archive = {arena}, directory = {arena};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t size = i ? strlen(no_weights) : length;
        text_put(&directory, "PK\1\2");
        put_number(&directory, 0, 2);
        put_description(&directory, names[i], size);
        put_number(&directory, 0, 10);
        put_number(&directory, archive.length, 4);
        text_put(&directory, names[i]);
        text_put(&archive, "PK\3\4");
        put_description(&archive, names[i], size);
        text_put(&archive, names[i]);
        text_append(&archive, i ? no_weights : model, size);
    }
    size_t start = archive.length;
    text_append(&archive, directory.bytes, directory.length);
    text_put(&archive, "PK\5\6");
    put_number(&archive, 0, 4);
    put_number(&archive, COUNT_OF(names), 2);
    put_number(&archive, COUNT_OF(names), 2);
    put_number(&archive, directory.length, 4);
    put_number(&archive, start, 6);
    return archive;
}

// NOLINTNEXTLINE(misc-use-internal-linkage): libFuzzer calls it.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    static struct error error;
    struct ir_context context;
    ir_context_init(&context, NULL);
    error.failed = false;
    if (length && *bytes == '{') {
        struct text archive = wrap(&context.arena, (const char *)bytes, length);
        bytes = (const uint8_t *)archive.bytes;
        length = archive.length;
    }
    struct ir_module *module = torch_import_bytes(&context, "model", bytes, length, NULL, &error);
    if (module ? !ir_verify(module, &error) : !error.failed) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
    ir_context_release(&context);
    return 0;
}
