// The calling thread's error message, and the library's other small services.
#include "runtime/status.h"

#include "support/dtype.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local struct error last_error;

struct error *status_error(void) {
    last_error.failed = false;
    last_error.message[0] = '\0';
    return &last_error;
}

void status_append(const char *format, ...) {
    size_t length = strlen(last_error.message);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(last_error.message + length, sizeof last_error.message - length, format, arguments);
    va_end(arguments);
}

void status_name_file(const char *path) {
    error_prefix(&last_error, "%s: ", path);
}

const char *stair_last_error(void) {
    return last_error.message;
}

const char *stair_version(void) {
    return STAIR_VERSION;
}

void stair_string_destroy(char *string) {
    free(string);
}

size_t stair_dtype_size(stair_dtype dtype) {
    return dtype_is_valid(dtype) ? (size_t)dtype_size((enum dtype)dtype) : 0;
}

size_t stair_dtype_bytes(stair_dtype dtype, size_t count) {
    size_t size = stair_dtype_size(dtype);
    if (size == 0)
        return 0;
    return count > INT64_MAX / size ? SIZE_MAX : (size_t)dtype_bytes((enum dtype)dtype, (int64_t)count);
}
