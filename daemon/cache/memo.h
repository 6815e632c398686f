/* Small facts that are costly to work out, shared by the daemon and its workers across restarts.
 *
 * The memo is one file of fixed size, used without locks. It may forget anything at any time, but
 * never returns a value that was not stored under the key. */
#pragma once

#include "shared/digest.h"

/* Another program's file of this name is left alone, and each process then keeps its own memo. */
#define MEMO_FILE_NAME "compiled.memo"

/* Facts compete for room only within their class. */
enum memo_class {
    MEMO_SMALL_FILE,
    MEMO_LARGE_FILE,
    MEMO_PRELUDE
};

/* The file is a header, and then the classes in the order above. */
#define MEMO_HEADER_SIZE ((size_t)64)
#define MEMO_CLASS_SIZE ((size_t)128 << 10)

/* Until a process calls this it remembers nothing. The first call counts, and precedes any use
 * from another thread. */
void memo_locate(const char *cache_directory);

/* False if the file is another program's, or cannot be used. */
bool memo_is_shared(void);

bool memo_find(enum memo_class class, const struct digest *key, struct digest *value);
void memo_store(enum memo_class class, const struct digest *key, const struct digest *value);

/* Forgets everything, for every process. */
void memo_clear(void);
