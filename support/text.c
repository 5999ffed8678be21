// A growing string in an arena.
#include "support/text.h"

#include <stdio.h>
#include <string.h>

static char *reserve(struct text *text, size_t more) {
    if (text->length + more >= text->capacity) {
        text->capacity = 2 * (text->length + more) + 64;
        char *grown = arena_allocate(text->arena, text->capacity, 1);
        if (text->length)
            memcpy(grown, text->bytes, text->length);
        text->bytes = grown;
    }
    return text->bytes + text->length;
}

void text_append(struct text *text, const char *bytes, size_t length) {
    char *end = reserve(text, length);
    if (length)
        memcpy(end, bytes, length);
    end[length] = '\0';
    text->length += length;
}

void text_put(struct text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_format(struct text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0)
        return;
    char *end = reserve(text, (size_t)length);
    va_start(arguments, format);
    (void)vsnprintf(end, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

void text_quote(struct text *text, const char *string) {
    text_put(text, "\"");
    for (const char *at = string; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte == '"' || byte == '\\')
            text_format(text, "\\%c", byte);
        else if (byte < 0x20 || byte == 0x7f)
            text_format(text, "\\u%04x", byte);
        else
            text_append(text, at, 1);
    }
    text_put(text, "\"");
}

const char *text_string(const struct text *text) {
    return text->bytes ? text->bytes : "";
}
