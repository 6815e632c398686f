/* One watched run of a job's compiler. */
#pragma once

#include "daemon/cache/witness.h"
#include "daemon/kernel/common/product.h"
#include "daemon/kernel/watch/watch.h"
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

    /* The flag that ends the build early, such as -E or CHECK_ONLY; or null. The linker's flags are
     * left out. */
    const char *stop;

    /* The directory of a precompiled prelude to load first, or null. */
    const char *prelude;

    /* Flags to follow the spec's, ending in null; or null. */
    const char *const *extra_flags;

    /* Compiles the text as a header, to this file instead of a module. */
    const char *header_output;

    /* What the compiler is to call standard input, if not "-": INPUT_DESCRIPTOR. */
    const char *input_name;

    /* Set by the run: the size of the sources and headers that it read. */
    uint64_t text_size;
};

/* What diagnostics call text that no line marker names. */
#define UNNAMED_TEXT "<stdin>"

#define CHECK_ONLY "-fsyntax-only"
#define INPUT_DESCRIPTOR "/dev/fd/0"
#define DIAGNOSTICS_CUT_OFF "\n(further diagnostics were cut off)\n"

/* The name by which a build includes a prelude; the compiler finds PRELUDE_HEADER ".gch". */
#define PRELUDE_HEADER "compiled-prelude.h"

/* An entry with the module, any diagnostics and the witness's evidence; or a failure. */
Pb__Outcome *build_run(struct build *build);

/* Adds what steers the compiler besides its input: which one it is, and its variables. */
bool build_add_toolchain(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                         struct error *err);

/* Which compiler the spec names. */
enum driver build_driver(const Pb__KernelSpec *spec, const Pb__Context *context);

/* Has diagnostics and __FILE__ know the text that follows by the name, which may be null. */
void text_append_line_marker(GString *text, const char *name);

/* An allocated, empty directory that lasts as long as the scratch. */
char *scratch_subdirectory(struct scratch *scratch, struct error *err);
