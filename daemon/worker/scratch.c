#include "daemon/worker/scratch.h"

#include <glib.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "shared/digest.h"
#include "shared/paths.h"

#define ROOM_FOR_A_BUILD (UINT64_C(256) << 20)

/* A full disk under the cache must cost only the caching, so then builds go elsewhere. */
static char *spare_path(const char *preferred)
{
    struct digest name = digest_of(preferred, strlen(preferred));
    return g_strdup_printf("%s/compiled-build-%.16s", g_get_tmp_dir(), digest_text(&name).text);
}

static bool make_with_room(const char *directory)
{
    if (g_mkdir_with_parents(directory, 0700) < 0)
        return false;
    struct statvfs disk;
    if (statvfs(directory, &disk) == 0 && disk.f_bavail * disk.f_frsize >= ROOM_FOR_A_BUILD)
        return true;
    rmdir(directory);
    return false;
}

const char *scratch_directory(struct scratch *scratch, struct error *err)
{
    if (scratch->made)
        return scratch->made;
    if (make_with_room(scratch->preferred))
        return scratch->made = g_strdup(scratch->preferred);

    g_autofree char *spare = spare_path(scratch->preferred);
    if (mkdir(spare, 0700) < 0) {
        error_set_errno(err, "no room to build in %s, and cannot create %s", scratch->preferred,
                        spare);
        return NULL;
    }
    return scratch->made = g_steal_pointer(&spare);
}

char *scratch_keep(const struct scratch *scratch, const char *directory)
{
    g_autofree char *kept = g_strconcat(scratch->preferred, "-kept-XXXXXX", NULL);
    if (!g_mkdtemp(kept))
        return NULL;
    if (rename(directory, kept) == 0)
        return g_steal_pointer(&kept);
    rmdir(kept);
    return NULL;
}

void scratch_release(struct scratch *scratch)
{
    if (scratch->made)
        path_remove_tree(scratch->made);
    g_clear_pointer(&scratch->made, g_free);
}

void scratch_remove(const char *preferred)
{
    g_autofree char *spare = spare_path(preferred);
    path_remove_tree(preferred);
    if (path_check_private(spare, NULL))
        path_remove_tree(spare);
}
