// The first error of an operation, as text.
#include "support/error.h"

#include <stdio.h>
#include <string.h>

bool error_set_list(struct error *error, const char *format, va_list arguments) {
    if (!error->failed)
        (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    error->failed = true;
    return false;
}

bool error_set(struct error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, format, arguments);
    va_end(arguments);
    return false;
}

bool error_prefix(struct error *error, const char *format, ...) {
    char prefix[ERROR_MESSAGE_BYTES / 4];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    size_t length = strlen(prefix);
    size_t kept = strnlen(error->message, sizeof error->message - length - 1);
    memmove(error->message + length, error->message, kept);
    memcpy(error->message, prefix, length);
    error->message[length + kept] = '\0';
    return false;
}
