#include "daemon/cache/fingerprint.h"

#include <dirent.h>
#include <fcntl.h>
#include <glib.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "shared/scope.h"

#define NS_PER_SECOND UINT64_C(1000000000)

/* The coarsest clock of a file system in common use. */
#define SETTLING_NS (2 * NS_PER_SECOND)

enum {
    MEMO_SLOTS = 8192,
    DIGEST_WORDS = sizeof(struct digest) / sizeof(uint64_t)
};

/* Processes share slots without a lock. `seal` binds a digest to its stamp, so a slot that is
 * half written, or holds another file, is merely a miss. */
struct memo_slot {
    _Atomic uint64_t digest[DIGEST_WORDS], seal[DIGEST_WORDS];
};

/* Mapped before main, so that every forked worker shares it. */
static struct memo_slot *memo;

__attribute__((constructor)) static void memo_map(void)
{
    void *slots = mmap(NULL, MEMO_SLOTS * sizeof *memo, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    memo = slots == MAP_FAILED ? NULL : slots;
}

static void words_store(_Atomic uint64_t *words, const struct digest *digest)
{
    uint64_t plain[DIGEST_WORDS];
    memcpy(plain, digest, sizeof plain);
    for (size_t i = 0; i < DIGEST_WORDS; i++)
        atomic_store_explicit(&words[i], plain[i], memory_order_relaxed);
}

static struct digest words_load(_Atomic uint64_t *words)
{
    uint64_t plain[DIGEST_WORDS];
    for (size_t i = 0; i < DIGEST_WORDS; i++)
        plain[i] = atomic_load_explicit(&words[i], memory_order_relaxed);
    struct digest digest;
    memcpy(&digest, plain, sizeof digest);
    return digest;
}

static struct digest memo_seal(const struct stamp *stamp, const struct digest *digest)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_add(&hasher, stamp, sizeof *stamp);
    hasher_add(&hasher, digest, sizeof *digest);
    return hasher_finish(&hasher);
}

/* Large files have the first slots to themselves, where no crowd of headers can push them out. */
static struct memo_slot *memo_slot(const struct stamp *stamp)
{
    struct digest spread = digest_of(stamp, sizeof *stamp);
    size_t half = MEMO_SLOTS / 2;
    return &memo[digest_hash(&spread) % half + (stamp->size > 1 << 20 ? 0 : half)];
}

static bool memo_find(const struct stamp *stamp, struct digest *digest)
{
    if (!memo)
        return false;
    struct memo_slot *slot = memo_slot(stamp);
    *digest = words_load(slot->digest);
    struct digest found = words_load(slot->seal), expected = memo_seal(stamp, digest);
    return digest_equal(&found, &expected);
}

static void memo_add(const struct stamp *stamp, const struct digest *digest)
{
    if (!memo)
        return;
    struct memo_slot *slot = memo_slot(stamp);
    struct digest seal = memo_seal(stamp, digest);
    words_store(slot->digest, digest);
    words_store(slot->seal, &seal);
}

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
    if (memo_find(&before, digest))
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
        memo_add(&before, digest);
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

static struct digest_text read_processor(void)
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
    return digest_text(&digest);
}

struct digest_text fingerprint_processor(void)
{
    static struct digest_text text;
    static gsize known;
    if (g_once_init_enter(&known)) {
        text = read_processor();
        g_once_init_leave(&known, 1);
    }
    return text;
}
