/* Stack traces, as Python formats them. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct trace_frame {
    char *file;
    unsigned line;
    char *function;
    char *code; /* empty if the trace has none */
};

/* The innermost frame, with control characters as spaces. False if the trace is null or has none.
 */
bool trace_last_frame(const char *trace, struct trace_frame *frame);

/* The same, but outside PyTorch's own files if there is such a frame. */
bool trace_user_frame(const char *trace, struct trace_frame *frame);

void trace_frame_clear(struct trace_frame *frame);
#define AUTO_TRACE_FRAME __attribute__((cleanup(trace_frame_clear)))
