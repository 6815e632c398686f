/* Telling whether a file or the processor is the same as before.
 *
 * A stamp is what stat says. It stands for the contents only if the next write must change it. A
 * file that was written a moment ago can be written again within one tick of the file system's
 * clock, and a write through a shared mapping sets the time only if it finds its page clean. */
#pragma once

#include <sys/stat.h>

#include "shared/digest.h"

/* The digests of larger files are remembered apart, where small ones cannot crowd them out. */
#define LARGE_FILE_SIZE (256 << 10)

struct stamp {
    uint64_t device, inode, size, modified_ns, changed_ns;
};

struct stamp stamp_of(const struct stat *status);
bool stamp_equal(const struct stamp *a, const struct stamp *b);
bool stamp_is_settled(const struct stamp *stamp);

/* As much of the mode as a build can depend on: the type, and who may run a file. */
static inline uint32_t mode_of(const struct stat *status)
{
    return status->st_mode & (S_IFMT | (S_ISREG(status->st_mode) ? 0111 : S_IXUSR));
}

struct fingerprint {
    struct digest digest; /* of a file's bytes, or of a directory's names */
    bool lasts;           /* for as long as the stamp does */
};

/* `status` is what stat just said of the path. False if it cannot be read or changes meanwhile. The
 * daemon and all its workers take a lasting fingerprint once between them. */
bool fingerprint_file(int directory, const char *path, const struct stat *status,
                      struct fingerprint *fingerprint);

/* Covers all that stat and lstat say of a path, but for the time of its last use. */
struct digest_text fingerprint_status(int directory, const char *path);

/* Covers all that -march=native resolves from: the model, features and cache sizes. */
struct digest_text fingerprint_processor(void);

/* Covers the host's name and kernel, its number of processors, and the user. */
struct digest_text fingerprint_host(void);
