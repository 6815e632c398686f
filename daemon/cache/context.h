/* The client's directory and environment, as a build sees them. */
#pragma once

#include "proto/compiled.pb-c.h"
#include "shared/digest.h"
#include "shared/error.h"

/* A null context is the root directory and an empty environment. For a client that names no
 * directory, as when it has been deleted, this is a path that leads nowhere. */
const char *context_directory(const Pb__Context *context);

/* Whether the directory can be entered by its name. */
bool context_has_directory(const Pb__Context *context);

/* Sets the error for a relative path in a context without a directory, and returns false. */
bool context_refuse_path(const Pb__Context *context, const char *path, struct error *err);

/* Null if it is not set. */
const char *context_variable(const Pb__Context *context, const char *name);

/* PATH, or the system's default. */
const char *context_search_path(const Pb__Context *context);

/* A descriptor at which relative paths start; negative if the directory cannot be entered. */
int context_open_directory(const Pb__Context *context);

/* An allocated path that means to the daemon what `path` means to the client. */
char *context_path(const Pb__Context *context, const char *path);

/* The allocated path that a shell would run for the name, or null. */
char *context_find_command(const Pb__Context *context, const char *name);

/* Of all variables but those in which a shell keeps its own books, in any order. */
struct digest_text context_environment_digest(const Pb__Context *context);

/* Of one variable's value; empty text if it is not set. "NAME*" is all that start so. */
struct digest_text context_variable_digest(const Pb__Context *context, const char *name);
