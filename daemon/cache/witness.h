/* Records the evidence of one build; evidence.h checks it later.
 *
 * Tell a witness of each path before the build uses it. Finishing looks at everything again, and
 * leaves the entry uncached if anything changed in between. Relative paths stay relative, so an
 * equal job in another directory can hit. Repeating a call costs one look-up in a table. */
#pragma once

#include <glib.h>

#include "daemon/cache/entry.pb-c.h"
#include "shared/error.h"

struct witness;

/* The context must outlive the witness. */
struct witness *witness_new(const Pb__Context *context);
void witness_free(struct witness *witness);
typedef struct witness Witness;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Witness, witness_free)

/* The result depends on whether the path exists, which is returned. */
bool witness_look(struct witness *witness, const char *path);

/* It depends on the contents too. Returns their size if this is news, or else 0. */
uint64_t witness_read(struct witness *witness, const char *path);

/* It depends on a program's contents and on where it is installed. */
void witness_run(struct witness *witness, const char *path);

/* It depends on the target, if the path is a symbolic link. */
void witness_link(struct witness *witness, const char *path);

/* It depends on that, and on the path's being no link if it is none. */
void witness_resolve(struct witness *witness, const char *path);

/* It depends on which other such paths lead to the same file or directory; see identity.h. */
void witness_identity(struct witness *witness, const char *path);

/* It depends on all that stat says of the path, so that only this very file will do. */
void witness_status(struct witness *witness, const char *path);

/* Whether the path has appeared, gone or been written since it was first mentioned. */
bool witness_sees_change(struct witness *witness, const char *path);

/* The path is the build's own after all, and no input. Holds for later calls too. */
void witness_disregard(struct witness *witness, const char *path);

/* It depends on one variable, on all of them, on the directory's name, on the processor, or on
 * the host and user. */
void witness_variable(struct witness *witness, const char *name);
void witness_environment(struct witness *witness);
void witness_directory(struct witness *witness);
void witness_processor(struct witness *witness);
void witness_host(struct witness *witness);

/* It depends on something that no evidence can cover. The first reason is kept. */
void witness_give_up(struct witness *witness, const char *format, ...) PRINTF_LIKE(2);

/* Adds a piece of evidence to the entry, or an uncached reason. */
void witness_finish(struct witness *witness, Pb__Entry *entry);
