/* What a job's flags allow. A flag that is not known here is passed on, and rules out a
 * precompiled prelude and a batch. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "proto/kernel.pb-c.h"

struct flag_summary {
    bool hides_directory;
    bool links;
    bool names_output;
    bool may_name_input; /* a word is no option, nor the value of a known one */
    bool warns;          /* about more than the compiler does by default */
    bool names_contraction;
    bool rounds_freely; /* unless each flag on arithmetic is known to keep its values */
    bool names_library;
    bool steers_linker;
    bool allows_prelude;
    bool allows_batch;
};

struct flag_summary flags_summarize(const Pb__KernelSpec *spec);

/* Those that bear on compiling, without the linker's and -c. The strings are borrowed. */
GPtrArray *flags_for_compiling(const Pb__KernelSpec *spec);
