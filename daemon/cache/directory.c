#include "daemon/cache/directory.h"

#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "shared/paths.h"
#include "shared/scope.h"

/* sqlite's WAL index is shared memory, which two hosts cannot share. */
static const struct {
    uint32_t magic;
    const char *name;
} network_types[] = {
    { 0x00006969, "NFS" },   { 0x0000517b, "SMB" },    { 0xfe534d42, "SMB" },
    { 0xff534d42, "CIFS" },  { 0x00c36400, "Ceph" },   { 0x0bd00bd0, "Lustre" },
    { 0x47504653, "GPFS" },  { 0x19830326, "BeeGFS" }, { 0x5346414f, "AFS" },
    { 0x6b414653, "AFS" },   { 0x01161970, "GFS2" },   { 0x7461636f, "OCFS2" },
    { 0xaad7aaea, "PanFS" }, { 0x73757245, "Coda" },
};

static const char *network_type(uint32_t magic)
{
    for (size_t i = 0; i < COUNT_OF(network_types); i++) {
        if (network_types[i].magic == magic)
            return network_types[i].name;
    }
    return NULL;
}

static bool check_usable(const char *directory, struct error *err)
{
    struct statfs system;
    if (statfs(directory, &system) < 0 || access(directory, R_OK | W_OK | X_OK) < 0)
        return error_set_errno(err, "cannot write to %s", directory);
    const char *network = network_type((uint32_t)system.f_type);
    return !network ||
           error_set(err, ERR_USAGE,
                     "%s is on a network file system (%s), where the cache would not be safe; "
                     "hosts share results through Redis, with --remote-cache",
                     directory, network);
}

bool directory_prepare(const char *directory, struct error *err)
{
    struct error cause;
    return (path_make_private(directory, &cause) && check_usable(directory, &cause)) ||
           error_set(err, ERR_USAGE,
                     "%s; choose a private local directory with --cache-dir or COMPILED_CACHE_DIR",
                     cause.message);
}

static char *mark_path(const char *directory)
{
    return path_printf("%s/.compiled-cache", directory);
}

bool directory_is_marked(const char *directory)
{
    AUTO_FREE char *path = mark_path(directory);
    return access(path, F_OK) == 0;
}

/* It is empty, so that a full disk has room for it. */
bool directory_mark(const char *directory, struct error *err)
{
    AUTO_FREE char *path = mark_path(directory);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd >= 0 || error_set(err, ERR_CACHE, "cannot create %s: %m", path);
}

int directory_lock(const char *directory, int operation)
{
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, operation)) == 0 ? take_fd(&fd) : -1;
}

uint64_t directory_room(const char *directory)
{
    struct statfs system;
    return statfs(directory, &system) == 0 ? (uint64_t)system.f_bavail * system.f_bsize : 0;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

struct tree_summary directory_summarize(const char *directory)
{
    struct tree_summary summary = { 0 };
    struct hasher hasher;
    hasher_init(&hasher);
    FTS *walk =
        fts_open((char *[]){ (char *)directory, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, compare_names);
    for (const FTSENT *file; walk && (file = fts_read(walk));) {
        const struct stat *status = file->fts_statp;
        if (file->fts_info == FTS_F || file->fts_info == FTS_D)
            summary.disk_use += (uint64_t)status->st_blocks * S_BLKSIZE;
        if (file->fts_info == FTS_F) {
            int64_t stamp[] = { status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec };
            hasher_add_string(&hasher, file->fts_name);
            hasher_add(&hasher, stamp, sizeof stamp);
        }
    }
    if (walk)
        fts_close(walk);
    summary.stamp = hasher_finish(&hasher);
    return summary;
}
