#include "daemon/kernel/cuda/clock.h"

#include <time.h>

#include "daemon/kernel/common/product.h"
#include "proto/message.h"

/* In the places of "Thu Jan  1 00:00:00 1970", a quote ends each string and a broken universal
 * character name follows. */
#define UNREADABLE_TIME "\"\\u \"\\u  1 \"\\u      1970\n"
#define COMPLAINT "error: incorrectly formed universal character name"

/* ctime() has no argument that could carry it. */
static _Thread_local bool is_hidden;

/* Exported, so that it comes before the C library's for a library that is loaded later. */
__attribute__((visibility("default"))) char *ctime(const time_t *timer)
{
    static _Thread_local char text[sizeof UNREADABLE_TIME];
    return is_hidden ? memcpy(text, UNREADABLE_TIME, sizeof text) : ctime_r(timer, text);
}

Pb__Outcome *compile_without_clock(const struct nvrtc *nvrtc, const struct nvrtc_input *input)
{
    is_hidden = true;
    Pb__Outcome *outcome = nvrtc_compile(nvrtc, input);
    is_hidden = false;
    return outcome;
}

bool outcome_wants_clock(const Pb__Outcome *outcome)
{
    return outcome->failure && strstr(outcome_diagnostics(outcome), COMPLAINT);
}

bool clock_can_be_hidden(const struct nvrtc *nvrtc)
{
    g_autoptr(GPtrArray) options = g_ptr_array_new();
    struct nvrtc_input input = {
        .name = "clock.cu",
        .source = "#define QUOTE(x) #x\n#define TEXT(x) QUOTE(x)\n"
                  "static_assert(true, TEXT(__DATE__));\nstatic_assert(true, TEXT(__TIME__));\n",
        .options = options,
    };
    AUTO_MESSAGE Pb__Outcome *outcome = compile_without_clock(nvrtc, &input);
    const char *log = outcome_diagnostics(outcome);
    return strstr(log, "(3): " COMPLAINT) && strstr(log, "(4): " COMPLAINT);
}
