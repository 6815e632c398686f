#include "daemon/kernel/cuda/attempt.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "daemon/cache/context.h"
#include "daemon/kernel/cuda/clock.h"
#include "daemon/kernel/watch/watch.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/io.h"

struct run {
    const struct attempt *attempt;
    Pb__Outcome *outcome; /* from a thread */
    int result;           /* from a child */
};

/* NVRTC converts a time in every run, whether or not the source uses it. */
static void observe(const struct trace_event *event, void *watch)
{
    if (event->action > TRACE_READ || !g_str_equal(event->path, "/etc/localtime"))
        watch_observe(event, watch);
}

static int compile_here(void *argument)
{
    struct run *run = argument;
    const struct attempt *attempt = run->attempt;
    run->outcome = attempt->shows_clock ? nvrtc_compile(attempt->nvrtc, &attempt->input)
                                        : compile_without_clock(attempt->nvrtc, &attempt->input);
    return EXIT_SUCCESS;
}

static int compile_in_child(void *argument)
{
    struct run *run = argument;
    if (run->attempt->scratch)
        setenv("TMPDIR", run->attempt->scratch, 1);
    compile_here(run);
    ProtobufCBinaryData bytes = message_pack(run->outcome);
    return io_write_all(run->result, bytes.data, bytes.len) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static Pb__Outcome *read_outcome(int fd, int status, struct error *err)
{
    if (status != 0) {
        error_set(err, ERR_CRASHED, "NVRTC crashed: %s",
                  WIFSIGNALED(status) ? g_strsignal(WTERMSIG(status)) : "it exited early");
        return NULL;
    }
    ProtobufCBinaryData bytes;
    lseek(fd, 0, SEEK_SET);
    AUTO_FREE char *buffer = io_read_all(fd, PROTOCOL_MAX_REPLY_SIZE, &bytes.len, err);
    bytes.data = (uint8_t *)buffer;
    Pb__Outcome *outcome = buffer ? message_unpack(&pb__outcome__descriptor, bytes) : NULL;
    if (buffer && !(outcome && (outcome->entry || outcome->failure))) {
        error_set(err, ERR_CRASHED, "NVRTC exited without a result");
        message_free(TAKE(outcome));
    }
    return outcome;
}

static Pb__Outcome *run_in_child(struct trace_plan plan, struct run *run)
{
    struct error err;
    AUTO_CLOSE int nothing = plan.input = plan.output = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int result = run->result = memfd_create("outcome", MFD_CLOEXEC);
    plan.start = compile_in_child;
    int status = 0;
    bool ran = nothing >= 0 && result >= 0 ? trace_run(&plan, &status, &err)
                                           : error_set_errno(&err, "cannot start NVRTC");
    Pb__Outcome *outcome = ran ? read_outcome(result, status, &err) : NULL;
    return outcome ?: outcome_of_error(&err);
}

Pb__Outcome *attempt_run(struct attempt *attempt)
{
    g_autoptr(Watch) watch = watch_new(attempt->witness, attempt->context, NULL);
    if (attempt->scratch)
        watch_exempt(watch, attempt->scratch);

    struct run run = { attempt, .result = -1 };
    struct trace_plan plan = {
        .directory = context_directory(attempt->context),
        .text_name = attempt->input.name,
        .start = compile_here,
        .argument = &run,
        .observe = observe,
        .observer = watch,
    };

    /* A precompiled header would stay in the worker's memory for good. */
    bool on_thread = !attempt->scratch && trace_call(&plan);
    Pb__Outcome *outcome = on_thread ? run.outcome : run_in_child(plan, &run);
    watch_finish(watch);
    attempt->text_size = watch_text_size(watch);
    return outcome;
}
