// The calling thread's error message, behind stair_last_error.
#ifndef STAIR_RUNTIME_STATUS_H
#define STAIR_RUNTIME_STATUS_H

#include "support/error.h"

#include <stair/runtime.h>

// Clears the thread's message and returns it, for a function that reports through a struct error.
struct error *status_error(void);
// Adds to the end of the thread's message.
void status_append(const char *format, ...) PRINTF_LIKE(1, 2);
// Puts a file's name in front of the thread's message.
void status_name_file(const char *path);

// Sets the thread's message and yields `status`.
#define STATUS_FAIL(status, ...) (error_set(status_error(), __VA_ARGS__), (status))
#define STATUS_NO_MEMORY() STATUS_FAIL(STAIR_ERROR_MEMORY, "out of host memory")

// Returns from the calling function if `call` fails.
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        stair_status tried_ = (call);                                                                                  \
        if (tried_ != STAIR_OK)                                                                                        \
            return tried_;                                                                                             \
    } while (0)

// Returns from a public function whose caller broke one of its rules.
#define REQUIRE_ARGUMENT(condition, rule)                                                                              \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            return STATUS_FAIL(STAIR_ERROR_ARGUMENT, "%s: %s", __func__, rule);                                        \
    } while (0)

#endif
