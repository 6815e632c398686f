/* Which of several paths a compiler takes for one file.
 *
 * gcc and clang drop an include directory that is another under a second name. For `#pragma once`,
 * clang compares inodes, and gcc the contents and the second of the last change. Only the relations
 * are recorded, never an inode or a time, so they hold in a copy of the files too. */
#pragma once

#include <sys/stat.h>

#include "daemon/cache/evidence.pb-c.h"

/* Of paths that are all directories, or all files with equal contents; `statuses` are theirs. */
Pb__IdentityFact *identity_fact(char *const *paths, const struct stat *statuses, size_t count);

/* Null if the fact holds, or else an allocated sentence. */
char *identity_change(const Pb__IdentityFact *fact, int directory);
