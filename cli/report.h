// What the command tells its user, and its exit statuses.
#ifndef STAIR_CLI_REPORT_H
#define STAIR_CLI_REPORT_H

#include "support/arena.h"

#include <stair/runtime.h>

enum exit_status { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

// These write a line to standard error. The first returns EXIT_FAILED, the second EXIT_USAGE.
enum exit_status report_error(const char *format, ...) PRINTF_LIKE(1, 2);
enum exit_status report_usage(const char *format, ...) PRINTF_LIKE(1, 2);
void report_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void report_note(const char *format, ...) PRINTF_LIKE(1, 2);
// Reports a library's failure, unless `status` is STAIR_OK.
enum exit_status report_status(stair_status status, const char *message);

// Writes a line to standard output. As in all of these, control characters from a model's names are made harmless.
void report_result(const char *format, ...) PRINTF_LIKE(1, 2);

// Rewrites one line on a terminal, and does nothing elsewhere. A NULL stage erases it, as does any other report.
void report_progress(const char *stage, int done, int total);

#endif
