/* One watched run of a job's compiler. */
#pragma once

#include "daemon/cache/witness.h"
#include "daemon/kernel/common/product.h"
#include "daemon/worker/kind.h"
#include "proto/kernel.pb-c.h"

struct build {
    const Pb__Context *context;
    const Pb__KernelSpec *spec;
    struct scratch *scratch;
    struct witness *witness;

    /* Compiled instead of the spec's source, unless null: parts of a `struct source`, whose
     * includes are rewritten. */
    const char *text;

    /* The text is given as a file that stands for the spec's, and not on standard input. */
    bool text_is_file;

    /* The flag that ends the build early, such as -E; or null. The linker's flags are
     * left out. */
    const char *stop;

    /* The directory of a precompiled prelude to load first, or null. */
    const char *prelude;

    /* Fails on `#pragma pop_macro`, since clang's precompiled header forgets what was pushed. */
    bool refuses_pop_macro;

    /* Flags to follow the spec's, ending in null; or null. */
    const char *const *extra_flags;

    /* Compiles the text as a header, to this file instead of a module. */
    const char *header_output;

    /* What the compiler is to call standard input, if not "-". */
    const char *input_name;

    /* Set by the run: the size of the sources and headers that it read. */
    uint64_t text_size;
};

/* A `stop` that makes no module. */
#define CHECK_ONLY "-fsyntax-only"

/* A `stop` whose module is the preprocessed text. */
#define EXPAND_ONLY "-E"

/* An `input_name`. */
#define INPUT_DESCRIPTOR "/dev/fd/0"

/* Ends diagnostics that were too long to keep. */
#define DIAGNOSTICS_CUT_OFF "\n(further diagnostics were cut off)\n"

/* The name by which a build includes a prelude; the compiler finds PRELUDE_HEADER ".gch". */
#define PRELUDE_HEADER "compiled-prelude.h"

/* An entry with the module, any diagnostics and the witness's evidence; or a failure. */
Pb__Outcome *build_run(struct build *build);
