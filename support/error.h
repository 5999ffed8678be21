// The first error of an operation, as text. It allocates nothing, so it can report a failed allocation.
#ifndef STAIR_SUPPORT_ERROR_H
#define STAIR_SUPPORT_ERROR_H

#include "support/arena.h"

#include <stdbool.h>

enum { ERROR_MESSAGE_BYTES = 16384 };

struct error {
    bool failed;
    char message[ERROR_MESSAGE_BYTES];
};

// Records the message unless there already is one. Returns false, for `return error_set(...)`.
bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
bool error_set_list(struct error *error, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
// Puts context in front of a recorded message. Returns false.
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
