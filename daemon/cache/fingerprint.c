#include "daemon/cache/fingerprint.h"

#include <dirent.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/utsname.h>

#include "daemon/cache/memo.h"
#include "shared/scope.h"

#define NS_PER_SECOND UINT64_C(1000000000)

/* The coarsest clock of a file system in common use. */
#define SETTLING_NS (2 * NS_PER_SECOND)

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

struct stamp stamp_of(const struct stat *status)
{
    return (struct stamp){ status->st_dev, status->st_ino, (uint64_t)status->st_size,
                           nanoseconds(status->st_mtim), nanoseconds(status->st_ctim) };
}

bool stamp_equal(const struct stamp *a, const struct stamp *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool stamp_is_settled(const struct stamp *stamp)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return stamp->changed_ns + SETTLING_NS < nanoseconds(now);
}

static bool hash_bytes(int fd, struct hasher *hasher)
{
    uint8_t block[1 << 16];
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(fd, block, sizeof block))) > 0)
        sha256_update(&hasher->state, (size_t)count, block);
    return count == 0;
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool hash_names(int fd, struct hasher *hasher)
{
    AUTO_FREE struct dirent **names = NULL;
    int count = scandirat(fd, ".", &names, NULL, compare_names);
    for (int i = 0; i < count; i++) {
        hasher_add_string(hasher, names[i]->d_name);
        free(names[i]);
    }
    return count >= 0;
}

/* Writing a file's pages back makes them clean, so that the next write through a mapping faults,
 * and sets the time. False where that cannot be had. */
static bool clean_pages(int fd)
{
    struct statfs system;
    if (fstatfs(fd, &system) < 0)
        return false;
    switch ((uint32_t)system.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case HUGETLBFS_MAGIC:
        return false;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
        /* Far quicker than fdatasync, but it does not reach through a stacked file system. */
        return sync_file_range(fd, 0, 0,
                               SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                                   SYNC_FILE_RANGE_WAIT_AFTER) == 0;
    default:
        /* These errors come from a file system that cannot be written. */
        return fdatasync(fd) == 0 || errno == EINVAL || errno == EROFS;
    }
}

/* The label sets these keys apart from those of daemons that did not clean pages. */
static struct digest memo_key(const struct stamp *stamp)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_add_string(&hasher, "clean");
    hasher_add(&hasher, stamp, sizeof *stamp);
    return hasher_finish(&hasher);
}

bool fingerprint_file(int directory, const char *path, const struct stat *status,
                      struct fingerprint *fingerprint)
{
    struct stamp before = stamp_of(status);
    struct digest key = memo_key(&before);
    enum memo_class class = before.size > LARGE_FILE_SIZE ? MEMO_LARGE_FILE : MEMO_SMALL_FILE;
    fingerprint->lasts = memo_find(class, &key, &fingerprint->digest);
    if (fingerprint->lasts)
        return true;
    bool is_directory = S_ISDIR(status->st_mode);
    if (!S_ISREG(status->st_mode) && !is_directory)
        return false;

    AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool lasts = stamp_is_settled(&before) && (is_directory || clean_pages(fd));
    struct hasher hasher;
    hasher_init(&hasher);
    struct stat now;
    if (!(is_directory ? hash_names : hash_bytes)(fd, &hasher) || fstat(fd, &now) < 0)
        return false;
    struct stamp after = stamp_of(&now);
    if (!stamp_equal(&before, &after))
        return false;

    *fingerprint = (struct fingerprint){ hasher_finish(&hasher), lasts };
    if (lasts)
        memo_store(class, &key, &fingerprint->digest);
    return true;
}

static void hash_status(struct hasher *hasher, int directory, const char *path, int flags)
{
    struct stat status;
    if (fstatat(directory, path, &status, flags) < 0)
        status = (struct stat){ 0 };
    struct stamp stamp = stamp_of(&status);
    const uint64_t rest[] = { status.st_mode, status.st_uid, status.st_gid, status.st_nlink };
    hasher_add(hasher, &stamp, sizeof stamp);
    hasher_add(hasher, rest, sizeof rest);
}

struct digest_text fingerprint_status(int directory, const char *path)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hash_status(&hasher, directory, path, 0);
    hash_status(&hasher, directory, path, AT_SYMLINK_NOFOLLOW);
    struct digest digest = hasher_finish(&hasher);
    return digest_text(&digest);
}

struct digest_text fingerprint_host(void)
{
    struct utsname system = { 0 };
    uname(&system);
    g_autofree char *text =
        g_strdup_printf("%s\n%s\n%s\n%u %u %u", system.nodename, system.release, system.version,
                        g_get_num_processors(), geteuid(), getegid());
    struct digest digest = digest_of(text, strlen(text));
    return digest_text(&digest);
}

static bool describes_processor(const char *line)
{
    static const char *const fields[] = {
        "vendor_id", "cpu family", "model", "cache size", "flags",
        "Features",  "CPU ",       "cpu\t", "isa",        "uarch"
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (g_str_has_prefix(line, fields[i]))
            return true;
    }
    return false;
}

static struct digest_text processor;

static void read_processor(void)
{
    struct hasher hasher;
    hasher_init(&hasher);
    FILE *file = fopen("/proc/cpuinfo", "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    while (file && getline(&line, &capacity, file) > 1) {
        if (describes_processor(line))
            hasher_add_string(&hasher, line);
    }
    if (file)
        fclose(file);
    else
        hasher_add_string(&hasher, g_get_host_name());
    struct digest digest = hasher_finish(&hasher);
    processor = digest_text(&digest);
}

struct digest_text fingerprint_processor(void)
{
    static pthread_once_t known = PTHREAD_ONCE_INIT;
    pthread_once(&known, read_processor);
    return processor;
}
