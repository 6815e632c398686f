#include "daemon/kernel/watch/probe.h"

#include <sys/mman.h>

#include "shared/io.h"
#include "shared/scope.h"

#define PRELOAD "LD_PRELOAD="

static const unsigned char library[] = {
#include "daemon/kernel/watch/probe_library.inc"
};

int probe_add(GPtrArray *environment)
{
    int file = memfd_create("probe", MFD_CLOEXEC);
    if (file < 0 || !io_write_all(file, library, sizeof library)) {
        release_fd(&file);
        return -1;
    }

    /* By way of this process, since a wrapper may close its own descriptors. */
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", (int)getpid(), file);
    for (char **assignment = (char **)environment->pdata; *assignment; assignment++) {
        if (g_str_has_prefix(*assignment, PRELOAD)) {
            /* Last, so that the client's libraries keep their precedence. */
            g_autofree char *clients = *assignment;
            *assignment = g_strconcat(clients, ":", path, NULL);
            return file;
        }
    }
    g_ptr_array_insert(environment, 0, g_strconcat(PRELOAD, path, NULL));
    return file;
}

void probe_remove_complaints(GString *diagnostics)
{
    g_autofree char *complaint =
        g_strdup_printf("ERROR: ld.so: object '/proc/%d/fd/", (int)getpid());
    for (const char *line; (line = strstr(diagnostics->str, complaint));) {
        size_t length = strcspn(line, "\n");
        g_string_erase(diagnostics, line - diagnostics->str,
                       (gssize)length + (line[length] != '\0'));
    }
}
