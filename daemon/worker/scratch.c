#include "daemon/worker/scratch.h"

#include <glib.h>
#include <stdio.h>

#include "shared/paths.h"

const char *scratch_directory(struct scratch *scratch, struct error *err)
{
    if (!scratch->made)
        scratch->made = path_make_private(scratch->path, err);
    return scratch->made ? scratch->path : NULL;
}

char *scratch_subdirectory(struct scratch *scratch, struct error *err)
{
    const char *parent = scratch_directory(scratch, err);
    if (!parent)
        return NULL;
    g_autofree char *path = g_build_filename(parent, "XXXXXX", NULL);
    if (!g_mkdtemp(path)) {
        error_set_errno(err, "cannot make a directory in %s", parent);
        return NULL;
    }
    return g_steal_pointer(&path);
}

char *scratch_keep(const struct scratch *scratch, const char *directory, struct error *err)
{
    g_autofree char *kept = g_strconcat(scratch->path, "-kept-XXXXXX", NULL);
    if (g_mkdtemp(kept) && rename(directory, kept) == 0)
        return g_steal_pointer(&kept);
    error_set_errno(err, "cannot keep %s", directory);
    return NULL;
}

void scratch_release(struct scratch *scratch)
{
    if (scratch->made)
        path_remove_tree(scratch->path);
    scratch->made = false;
}
