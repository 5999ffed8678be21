// Decodes and parses a JSON file.
#include "compiler/json_file.h"

#include "support/text.h"

#include <limits.h>
#include <string.h>

// Windows PowerShell redirects to UTF-16. JSON can escape any code unit, so the result is ASCII.
static void decode_utf16(struct text *text, const unsigned char *bytes, size_t size, bool is_big_endian) {
    for (size_t i = 0; i + 1 < size; i += 2) {
        unsigned unit = (unsigned)bytes[i + !is_big_endian] << 8 | bytes[i + is_big_endian];
        if (unit < 0x80)
            text_append(text, &(char){(char)unit}, 1);
        else if (i > 0 || unit != 0xfeff)
            text_format(text, "\\u%04x", unit);
    }
}

static void decode(struct text *text, const unsigned char *bytes, size_t size) {
    bool is_big = size >= 2 && (!memcmp(bytes, "\xfe\xff", 2) || (!bytes[0] && bytes[1]));
    bool is_little = size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || (bytes[0] && !bytes[1]));
    size_t mark = size >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
    if (is_big || is_little)
        decode_utf16(text, bytes, size, is_big);
    else
        text_append(text, (const char *)bytes + mark, size - mark);
}

bool json_file_read(struct json_file *json, struct arena *arena, const char *path, struct error *error) {
    if (!file_map(&json->file, path, error))
        return false;
    if (json->file.size > INT_MAX / 8)
        return error_set(error, "%s is too large for a JSON file", path);
    struct text text = {.arena = arena};
    decode(&text, json->file.bytes, json->file.size);
    const char *source = text_string(&text);
    json_tokener *tokener = json_tokener_new();
    if (!tokener)
        return error_set(error, "out of memory");
    json->root = json_tokener_parse_ex(tokener, source, (int)text.length + 1);
    enum json_tokener_error fault = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener), line = 1;
    json_tokener_free(tokener);
    if (fault == json_tokener_success && end >= text.length)
        return true;
    for (size_t i = 0; i < end && i < text.length; i++)
        line += source[i] == '\n';
    return error_set(error, "%s:%zu: not valid JSON: %s", path, line,
                     fault == json_tokener_success ? "more text follows its end" : json_tokener_error_desc(fault));
}

void json_file_close(struct json_file *json) {
    json_object_put(json->root);
    json->root = NULL;
    file_unmap(&json->file);
}

json_object *json_file_member(json_object *object, const char *key, json_type type) {
    json_object *member = NULL;
    return json_object_object_get_ex(object, key, &member) && json_object_is_type(member, type) ? member : NULL;
}
