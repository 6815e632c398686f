/* A kernel's source, whether its job holds the text or names a file. */
#pragma once

#include "daemon/cache/witness.h"
#include "proto/kernel.pb-c.h"

/* The allocated contents of the spec's file. */
char *spec_read_file(const Pb__KernelSpec *spec, const Pb__Context *context, size_t *size,
                     struct error *err);

/* The text or the file's contents, without a byte order mark. The witness learns of the file. */
GString *spec_load_source(const Pb__KernelSpec *spec, const Pb__Context *context,
                          struct witness *witness, struct error *err);
