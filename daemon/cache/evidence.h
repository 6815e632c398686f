/* What a build found in the file system, and whether it would find the same now.
 *
 * A key holds what is known before a build; evidence holds what only the build could tell. An
 * entry has several pieces, so that jobs inherit their stages'. Stamps are a short cut and contents
 * decide, so a touched file still hits, and so does another host that has the same files.
 * witness.h records evidence. */
#pragma once

#include <stdbool.h>

#include "daemon/cache/entry.pb-c.h"

/* Blocks on the file system; safe from any thread. Relative paths start at the context's
 * directory. On false, `*change` is an allocated sentence that names what differs. */
bool evidence_holds(const Pb__Entry *entry, const Pb__Context *context, char **change);

/* The same for one piece: null if it holds, or else the sentence. */
char *evidence_change(ProtobufCBinaryData piece, const Pb__Context *context);
