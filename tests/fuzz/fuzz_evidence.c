/* The reader of stored evidence. */
#include <glib.h>

#include "daemon/cache/evidence.h"
#include "daemon/cache/evidence.pb-c.h"
#include "proto/message.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ProtobufCBinaryData piece = { size, (uint8_t *)data };

    /* Only the files of this directory are read. */
    AUTO_MESSAGE Pb__Evidence *evidence = message_unpack(&pb__evidence__descriptor, piece);
    for (size_t i = 0; evidence && i < evidence->n_files; i++) {
        if (strchr(evidence->files[i]->path, '/'))
            return 0;
    }
    g_autofree char *directory = g_canonicalize_filename("tests/fuzz", NULL);
    Pb__Context context = PB__CONTEXT__INIT;
    context.directory = directory;
    g_free(evidence_change(piece, &context));
    return 0;
}
