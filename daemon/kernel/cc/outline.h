/* What a source's body declares at file scope, for a body that can share a translation unit.
 *
 * Only a plain subset passes: functions, simple types and constants, macros that are expressions,
 * and pragmas that apply to one statement. Anything that could outlast the body, reach outside it
 * or notice a change of name is refused, and so is anything not understood. */
#pragma once

#include "daemon/kernel/cc/source.h"

struct outline {
    GPtrArray *names;      /* of functions, types and variables, each once */
    GPtrArray *unmangled;  /* the functions that it defines with C linkage */
    GPtrArray *macros;     /* that it defines */
    GPtrArray *namespaces; /* that it names in using-directives */
    GArray *linkage;       /* struct token: the parts of each `extern "C"` */
    bool has_templates;
    bool rounds_freely; /* by a pragma, an attribute or a type of its own */
};

/* Null if the body must be built alone. */
struct outline *outline_new(const struct source *source, const Pb__KernelSpec *spec);
void outline_free(struct outline *outline);
typedef struct outline Outline;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outline, outline_free)
