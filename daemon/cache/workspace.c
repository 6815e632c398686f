#include "daemon/cache/workspace.h"

#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/cache/directory.h"
#include "shared/paths.h"
#include "shared/scope.h"

/* Enough for a large precompiled header. */
#define ROOM_TO_BUILD ((uint64_t)256 << 20)

/* The parent may hold a user's files too, so only names of this form are ever removed. */
#define NAME_PATTERN "^compiled-[0-9]+-[0-9a-f]{8}\\z"

struct site {
    char *parent; /* shared with other daemons; its lock keeps a sweep from a new directory */
    char *path;
    int lock;
};

struct workspace {
    pthread_mutex_t mutex;
    struct site usual, spare;
    const struct site *_Atomic current;
};

static struct site site_new(char *parent)
{
    return (struct site){
        .parent = parent,
        .path = path_printf("%s/compiled-%d-%08x", parent, (int)getpid(), g_random_int()),
        .lock = -1,
    };
}

static void site_free(struct site *site)
{
    path_remove_tree(site->path);
    release_fd(&site->lock);
    free(site->parent);
    free(site->path);
}

static bool site_claim(struct site *site)
{
    struct stat status;
    if (site->lock >= 0 && fstat(site->lock, &status) == 0 && status.st_nlink > 0)
        return true;
    release_fd(&site->lock);
    if (!path_make_private(site->parent, NULL))
        return false;
    AUTO_CLOSE int parent_lock = directory_lock(site->parent, LOCK_SH);
    mkdir(site->path, 0700);
    site->lock = directory_lock(site->path, LOCK_EX | LOCK_NB);
    return site->lock >= 0;
}

static int lock_if_abandoned(const char *parent, const char *path)
{
    AUTO_CLOSE int parent_lock = directory_lock(parent, LOCK_EX);
    return directory_lock(path, LOCK_EX | LOCK_NB);
}

static void site_sweep(const struct site *site)
{
    if (!path_check_private(site->parent, NULL))
        return;
    g_autoptr(GDir) listing = g_dir_open(site->parent, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (!g_regex_match_simple(NAME_PATTERN, name, G_REGEX_RAW, 0))
            continue;
        AUTO_FREE char *path = path_printf("%s/%s", site->parent, name);
        AUTO_CLOSE int lock = lock_if_abandoned(site->parent, path);
        if (lock >= 0)
            path_remove_tree(path);
    }
}

struct workspace *workspace_new(const char *cache_directory)
{
    struct workspace *workspace = g_new0(struct workspace, 1);
    pthread_mutex_init(&workspace->mutex, NULL);
    workspace->usual = site_new(path_printf("%s/building", cache_directory));
    workspace->spare =
        site_new(path_printf("%s/compiled-%u-building", g_get_tmp_dir(), (unsigned)geteuid()));
    workspace_refresh(workspace);
    return workspace;
}

void workspace_free(struct workspace *workspace)
{
    site_free(&workspace->usual);
    site_free(&workspace->spare);
    pthread_mutex_destroy(&workspace->mutex);
    g_free(workspace);
}

const char *workspace_path(const struct workspace *workspace)
{
    return atomic_load(&workspace->current)->path;
}

void workspace_refresh(struct workspace *workspace)
{
    pthread_mutex_lock(&workspace->mutex);
    uint64_t room = site_claim(&workspace->usual) ? directory_room(workspace->usual.path) : 0;
    bool move = room < ROOM_TO_BUILD && directory_room(g_get_tmp_dir()) > room &&
                site_claim(&workspace->spare);
    atomic_store(&workspace->current, move ? &workspace->spare : &workspace->usual);
    pthread_mutex_unlock(&workspace->mutex);
}

void workspace_sweep(const struct workspace *workspace)
{
    site_sweep(&workspace->usual);
    site_sweep(&workspace->spare);
}
