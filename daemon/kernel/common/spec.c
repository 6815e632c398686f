#include "daemon/kernel/common/spec.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/cache/context.h"
#include "proto/protocol.h"
#include "shared/io.h"
#include "shared/scope.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

char *spec_read_file(const Pb__KernelSpec *spec, const Pb__Context *context, size_t *size,
                     struct error *err)
{
    g_autofree char *path = context_path(context, spec->path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    char *text = NULL;
    if (fd < 0 || fstat(fd, &status) < 0)
        error_set(err, ERR_INPUT, "cannot read %s: %s", spec->path, g_strerror(errno));
    else if (!S_ISREG(status.st_mode))
        error_set(err, ERR_INPUT, "%s is not a regular file; submit its text instead", spec->path);
    else if (!(text = io_read_all(fd, PROTOCOL_MAX_REQUEST_SIZE, size, err)))
        error_prefix(err, "%s", spec->path);
    return text;
}

GString *spec_load_source(const Pb__KernelSpec *spec, const Pb__Context *context,
                          struct witness *witness, struct error *err)
{
    size_t size = spec->source.len;
    AUTO_FREE char *file = NULL;
    if (!spec->has_source && spec->path) {
        witness_read(witness, spec->path);
        file = spec_read_file(spec, context, &size, err);
        if (!file)
            return NULL;
    }
    GString *text = g_string_new_len(file ? file : (const char *)spec->source.data, (gssize)size);
    if (g_str_has_prefix(text->str, BYTE_ORDER_MARK))
        g_string_erase(text, 0, strlen(BYTE_ORDER_MARK));
    return text;
}
