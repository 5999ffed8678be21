// The facts that go with a location.
#include "ir/origin.h"

#include <fnmatch.h>
#include <string.h>

enum { LONGEST_PATH = 400 };

struct ir_origin ir_origin(const struct ir_context *context, const char *location) {
    const struct ir_origin *origin = location ? map_get_string(&context->origins, location) : NULL;
    return origin ? *origin : (struct ir_origin){0};
}

static struct ir_origin *origin_to_change(struct ir_context *context, const char *location) {
    struct ir_origin *origin = map_get_string(&context->origins, location);
    if (!origin) {
        origin = ARENA_NEW(&context->arena, struct ir_origin);
        map_put_string(&context->origins, location, origin);
    }
    return origin;
}

void ir_origin_set_path(struct ir_context *context, const char *location, const char *path) {
    if (location && *path && strlen(path) <= LONGEST_PATH && !ir_origin(context, location).path)
        origin_to_change(context, location)->path = ir_string(context, path);
}

void ir_origin_keep_f32(struct ir_context *context, const char *location) {
    if (location)
        origin_to_change(context, location)->keeps_f32 = true;
}

// A name such as features[0] should also match itself.
static bool matches(const char *name, const char *pattern) {
    return !strcmp(name, pattern) || !fnmatch(pattern, name, 0);
}

bool ir_origin_matches(const struct ir_context *context, const char *location, const char *pattern) {
    const char *path = ir_origin(context, location).path;
    char module[LONGEST_PATH + 1];
    for (size_t end = 0; path && (!end || path[end - 1]); end++) {
        module[end] = '\0';
        if ((path[end] == '.' || !path[end]) && matches(module, pattern))
            return true;
        module[end] = path[end];
    }
    return location && matches(location, pattern);
}
