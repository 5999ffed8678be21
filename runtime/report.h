// Hands the caller a text that was written in an arena.
#ifndef STAIR_RUNTIME_REPORT_H
#define STAIR_RUNTIME_REPORT_H

#include "runtime/status.h"
#include "support/text.h"

// It may take memory from the text's arena, and is jumped out of if that runs out, so it must own nothing else.
typedef stair_status report_writer(struct text *text, const void *subject);

// `*string` is NULL after a failure, and otherwise is for stair_string_destroy.
stair_status report_make(report_writer *write, const void *subject, char **string);

#endif
