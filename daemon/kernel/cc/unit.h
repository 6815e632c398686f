/* A kernel job as a worker sees it in one round. */
#pragma once

#include "daemon/kernel/cc/build.h"
#include "daemon/kernel/cc/flags.h"
#include "daemon/kernel/cc/outline.h"
#include "daemon/kernel/cc/source.h"

struct unit {
    const Pb__Task *task;
    const Pb__Context *context;
    Pb__KernelSpec *spec;
    struct flag_summary flags;

    /* Null unless a short cut is open to the job: a prelude, or for `outline` a batch. */
    struct source *source;
    struct outline *outline;

    /* Of the files that were read to split the source. */
    struct witness *witness;

    /* The directory of its precompiled prelude, if the last round's stage made one. */
    const char *prelude;
};

/* Takes ownership of the spec. */
struct unit *unit_new(const Pb__Task *task, Pb__KernelSpec *spec);
void unit_free(struct unit *unit);
typedef struct unit Unit;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Unit, unit_free)

bool unit_is_cxx(const struct unit *unit);

/* Whether it could draw the warnings that gcc does not give after a #line. */
bool unit_needs_whole_file(const struct unit *unit);

/* What diagnostics call its source. */
const char *unit_name(const struct unit *unit);
