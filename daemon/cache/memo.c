#include "daemon/cache/memo.h"

#include <fcntl.h>
#include <glib.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shared/scope.h"

/* `seal` binds the value to its key, so a slot that is torn, damaged or taken is merely a miss. */
struct slot {
    struct digest value, seal;
};

/* The first bytes say whose file it is. */
static const char header[MEMO_HEADER_SIZE] = "The digests that compiled remembers.\n";

/* Process-wide, like the log: evidence is checked from every thread and every worker. */
static char *memo_path;
static int memo_fd = -1;
static bool is_shared;

void memo_locate(const char *cache_directory)
{
    if (!memo_path && cache_directory)
        memo_path = g_build_filename(cache_directory, MEMO_FILE_NAME, NULL);
}

static bool claim(int fd)
{
    char found[sizeof header];
    ssize_t size = pread(fd, found, sizeof found, 0);
    if (size == 0)
        return pwrite(fd, header, sizeof header, 0) == sizeof header;
    return size == sizeof found && memcmp(found, header, sizeof header) == 0;
}

static void memo_open(void)
{
    memo_fd = open(memo_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    is_shared = claim(memo_fd);
    if (is_shared)
        return;
    release_fd(&memo_fd);
    memo_fd = memfd_create("memo", MFD_CLOEXEC);
}

static int memo_descriptor(void)
{
    static pthread_once_t opened = PTHREAD_ONCE_INIT;
    if (memo_path)
        pthread_once(&opened, memo_open);
    return memo_fd;
}

bool memo_is_shared(void)
{
    memo_descriptor();
    return is_shared;
}

static off_t slot_offset(enum memo_class class, const struct digest *key)
{
    size_t index = digest_hash(key) % (MEMO_CLASS_SIZE / sizeof(struct slot));
    return (off_t)(MEMO_HEADER_SIZE + class * MEMO_CLASS_SIZE + index * sizeof(struct slot));
}

static struct digest seal_of(const struct digest *key, const struct digest *value)
{
    const struct digest both[] = { *key, *value };
    return digest_of(both, sizeof both);
}

bool memo_find(enum memo_class class, const struct digest *key, struct digest *value)
{
    struct slot slot;
    if (pread(memo_descriptor(), &slot, sizeof slot, slot_offset(class, key)) != sizeof slot)
        return false;
    *value = slot.value;
    struct digest seal = seal_of(key, value);
    return digest_equal(&seal, &slot.seal);
}

void memo_store(enum memo_class class, const struct digest *key, const struct digest *value)
{
    struct slot slot = { *value, seal_of(key, value) };
    ssize_t written = pwrite(memo_descriptor(), &slot, sizeof slot, slot_offset(class, key));
    (void)written; /* Forgetting is allowed. */
}

void memo_clear(void)
{
    int failed = ftruncate(memo_descriptor(), sizeof header);
    (void)failed; /* There may be no file. */
}
