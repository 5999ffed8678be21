// Runs a report's writer in an arena of its own, and copies out the text.
#include "runtime/report.h"

#include <stdlib.h>
#include <string.h>

static stair_status write_guarded(report_writer *write, const void *subject, struct text *text,
                                  jmp_buf *on_exhaustion) {
    if (setjmp(*on_exhaustion))
        return STATUS_NO_MEMORY();
    return write(text, subject);
}

stair_status report_make(report_writer *write, const void *subject, char **string) {
    jmp_buf on_exhaustion;
    struct arena arena = {.on_exhaustion = &on_exhaustion};
    struct text text = {.arena = &arena};
    stair_status status = write_guarded(write, subject, &text, &on_exhaustion);
    *string = status == STAIR_OK ? malloc(text.length + 1) : NULL;
    if (*string)
        memcpy(*string, text_string(&text), text.length + 1);
    else if (status == STAIR_OK)
        status = STATUS_NO_MEMORY();
    arena_release(&arena);
    return status;
}
