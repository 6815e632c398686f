/* A job's source, split into its prelude and its body.
 *
 * The prelude is the run of directives at the top, up to the last #include. Compiling the prelude
 * and then the body, from standard input in the client's directory, is the same as compiling
 * the source. Where that might not be so, there is no split. */
#pragma once

#include "daemon/cache/witness.h"
#include "daemon/kernel/cc/token.h"
#include "proto/kernel.pb-c.h"

/* Makes it an error to expand a macro, even into a string or through ##: it becomes a call, with
 * too few arguments, of a macro that is named after `blame`. */
#define REFUSE_MACRO(macro, blame) \
    "#define " blame "_refused(a, b)\n#undef " macro "\n#define " macro " " blame "_refused()\n"

struct source {
    GString *prelude; /* without the comments between its lines; may be empty */
    GArray *origins;  /* unsigned: for each of its lines, that line's number in the source */
    GString *body;    /* the whole text, with blanks in the place of the prelude */
    GArray *tokens;   /* of the body */
};

/* Null if the job's source is not to be split. The witness learns of the files consulted. */
struct source *source_split(const Pb__KernelSpec *spec, const Pb__Context *context,
                            struct witness *witness);
void source_free(struct source *source);
typedef struct source Source;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Source, source_free)

/* What diagnostics call text that no line marker names. */
#define UNNAMED_TEXT "<stdin>"

/* Has diagnostics and __FILE__ know the text that follows by the name, which may be null. */
void text_append_line_marker(GString *text, const char *name);
