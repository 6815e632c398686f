/* Whole reads and writes. */
#pragma once

#include <stddef.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "shared/error.h"

/* These carry on after EINTR and short transfers. They fail with errno set; EPIPE for an early
 * end of input. */
bool io_write_all(int fd, const void *data, size_t size);
bool io_read_exactly(int fd, void *data, size_t size);

/* Reads to the end, refusing more than `limit` bytes with ERR_LIMIT. The result is allocated and
 * has a NUL after its `*size` bytes. `size` may be null. */
char *io_read_all(int fd, size_t limit, size_t *size, struct error *err);
char *io_read_file(const char *path, size_t limit, size_t *size, struct error *err);

/* Writes beside `path` and renames, so that readers and programs that have mapped the old file
 * never see a partial one. A symbolic link is followed, and the umask applies to `mode`. */
bool io_replace_file(const char *path, const void *data, size_t size, mode_t mode,
                     struct error *err);
bool io_replace_file_from_parts(const char *path, const struct iovec *parts, size_t count,
                                mode_t mode, struct error *err);

/* The same for contents that are made as they are written. */
typedef bool io_writer(int fd, void *context, struct error *err);
bool io_replace_file_with(const char *path, io_writer *writer, void *context, mode_t mode,
                          struct error *err);
