#include "daemon/cache/fingerprint.h"

#include <dirent.h>
#include <fcntl.h>
#include <glib.h>
#include <pthread.h>
#include <stdio.h>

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

bool fingerprint_file(int directory, const char *path, const struct stat *status,
                      struct digest *digest)
{
    struct stamp before = stamp_of(status);
    struct digest key = digest_of(&before, sizeof before);
    enum memo_class class = before.size > LARGE_FILE_SIZE ? MEMO_LARGE_FILE : MEMO_SMALL_FILE;
    if (memo_find(class, &key, digest))
        return true;
    if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode))
        return false;

    bool settled = stamp_is_settled(&before);
    AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct hasher hasher;
    hasher_init(&hasher);
    struct stat now;
    if (fd < 0 || !(S_ISDIR(status->st_mode) ? hash_names : hash_bytes)(fd, &hasher) ||
        fstat(fd, &now) < 0)
        return false;
    struct stamp after = stamp_of(&now);
    if (!stamp_equal(&before, &after))
        return false;

    *digest = hasher_finish(&hasher);
    if (settled)
        memo_store(class, &key, digest);
    return true;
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
