/* Memory that is released all at once. Like GLib, it aborts when there is none left. */
#pragma once

#include <glib.h>

#include "shared/error.h"

struct arena;

struct arena *arena_new(void);
void arena_free(struct arena *arena);

/* Zeroed, and aligned for pointers and 64-bit numbers. */
void *arena_alloc(struct arena *arena, size_t size);
#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (count)))

void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);

/* Calls `release(object)` when the arena is freed, the latest first. Returns `object`. */
void *arena_own(struct arena *arena, void *object, GDestroyNotify release);

/* Containers that the arena frees. */
GHashTable *arena_table(struct arena *arena, GHashFunc hash, GEqualFunc equal);
GPtrArray *arena_list(struct arena *arena);
GArray *arena_array(struct arena *arena, size_t element_size);

static inline void arena_release(struct arena **arena)
{
    arena_free(*arena);
}
#define AUTO_ARENA __attribute__((cleanup(arena_release)))
