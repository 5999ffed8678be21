// Reads a JSON file however an editor or a shell has saved it.
#ifndef STAIR_COMPILER_JSON_FILE_H
#define STAIR_COMPILER_JSON_FILE_H

#include "support/file.h"

#include <json-c/json.h>

// What an arena cannot release. Start zeroed, and call json_file_close however reading ends.
struct json_file {
    struct mapped_file file;
    json_object *root;
};

// Takes UTF-8 or UTF-16, with or without a byte order mark. A failure's message names the file and the line.
bool json_file_read(struct json_file *json, struct arena *arena, const char *path, struct error *error);
void json_file_close(struct json_file *json);

// The member of that name if it has that type, else NULL. `object` may be anything.
json_object *json_file_member(json_object *object, const char *key, json_type type);

#endif
