/* Jobs that run in the fork server of a client's Python environment; see proto/python.proto.
 *
 * Such a server is a zygote like any other. Warming replaces it with the client's interpreter,
 * which imports what it needs, loads this daemon's code from PYTHON_ZYGOTE_LIBRARY and calls
 * compiled_python_zygote. So its workers count, queue, quiesce and die as all others do. */
#pragma once

#include "daemon/worker/kind.h"

/* In lib/compiled. The server gets it as its last argument. */
#define PYTHON_ZYGOTE_LIBRARY "zygote.so"

extern const struct job_kind python_job, triton_job;

struct python_hooks {
    void (*before_fork)(void); /* once, since the zygote never runs Python again */
    void (*after_fork)(void);  /* in each worker */

    /* Returns an error_code. `reply` is the result or a traceback, valid until the next call. */
    int (*call)(const ProtobufCBinaryData *request, ProtobufCBinaryData *reply);
};

/* The caller holds the interpreter's lock. */
__attribute__((visibility("default"))) _Noreturn void
compiled_python_zygote(const struct python_hooks *hooks);
