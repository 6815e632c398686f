/* One watched run of a job's compiler. */
#pragma once

#include "daemon/cache/witness.h"
#include "daemon/worker/kind.h"
#include "proto/kernel.pb-c.h"

struct build {
    const Pb__Context *context;
    const Pb__KernelSpec *spec;
    struct scratch *scratch;
    struct witness *witness;

    /* Compiled instead of the spec's source, unless null. */
    const GString *text;

    /* Whether it compiles a part of a `struct source`, whose includes are rewritten. */
    bool has_split_text;

    /* The directory of a precompiled prelude to load first, or null. */
    const char *prelude;

    /* Flags to follow the spec's, ending in null; or null. */
    const char *const *extra_flags;

    /* Compiles the text as a header, to this file instead of a module. */
    const char *header_output;

    /* What the compiler is to call standard input, if not "-". */
    const char *input_name;

    /* Set by the run: the size of the sources and headers that it read. */
    uint64_t text_size;
};

/* The name by which a build includes a prelude; the compiler finds PRELUDE_HEADER ".gch". */
#define PRELUDE_HEADER "compiled-prelude.h"

/* An entry with the module, any diagnostics and the witness's evidence; or a failure. */
Pb__Outcome *build_run(struct build *build);

/* Those of an entry or of a failure; empty if there are none. */
const char *outcome_diagnostics(const Pb__Outcome *outcome);

/* Whether it is an entry, and the compiler had nothing to say. */
bool outcome_is_silent(const Pb__Outcome *outcome);

/* Adds what steers the compiler besides its input: which one it is, and its variables. */
bool build_add_toolchain(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                         struct error *err);

/* The allocated path of the spec's compiler. */
char *build_find_compiler(const Pb__KernelSpec *spec, const Pb__Context *context,
                          struct error *err);

/* Appends source text that diagnostics and __FILE__ are to know by the name, if there is one. */
void text_append_source(GString *text, const char *name, const char *source, size_t size);
void text_append_line_marker(GString *text, const char *name);

/* An allocated, empty directory that lasts as long as the scratch. */
char *scratch_subdirectory(struct scratch *scratch, struct error *err);
