/* Artifacts as files. A plain one is a magic number, a SHA-256 and an Artifact message. One with
 * weights or several targets is a bundle, of which these give the variant for this CPU. */
#pragma once

#include "client/run/artifact.h"

#define ZIP_MAGIC "PK\3\4"

bool artifact_has_magic(const void *bytes, size_t size);

/* Whether it is a regular file that starts so. Reads nothing from a pipe. */
bool artifact_is_file(const char *path);

/* The first copies what it needs of the bytes, and the second maps a bundle. */
struct artifact *artifact_decode(const void *bytes, size_t size, struct error *err);
struct artifact *artifact_open(const char *path, struct error *err);

/* As a plain file. The caller frees `.data`. */
ProtobufCBinaryData artifact_encode(const struct artifact *artifact);
