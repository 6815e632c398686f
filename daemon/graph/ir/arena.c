#include "daemon/graph/ir/arena.h"

#include <stdarg.h>
#include <string.h>

enum {
    FIRST_BLOCK_SIZE = 1024, /* many arenas serve one type or one comment */
    BLOCK_SIZE = 32 * 1024,
    ALIGNMENT = 8,
};

struct owned {
    void *object;
    GDestroyNotify release;
};

struct arena {
    char *next;
    size_t left;
    GArray *owned;
};

struct arena *arena_new(void)
{
    struct arena *arena = g_new0(struct arena, 1);
    arena->owned = g_array_new(false, false, sizeof(struct owned));
    return arena;
}

void arena_free(struct arena *arena)
{
    if (!arena)
        return;
    for (size_t i = arena->owned->len; i-- > 0;) {
        const struct owned *owned = &g_array_index(arena->owned, struct owned, i);
        owned->release(owned->object);
    }
    g_array_unref(arena->owned);
    g_free(arena);
}

void *arena_own(struct arena *arena, void *object, GDestroyNotify release)
{
    struct owned owned = { object, release };
    g_array_append_val(arena->owned, owned);
    return object;
}

static void release_table(void *table)
{
    g_hash_table_unref(table);
}

GHashTable *arena_table(struct arena *arena, GHashFunc hash, GEqualFunc equal)
{
    return arena_own(arena, g_hash_table_new(hash, equal), release_table);
}

static void release_list(void *list)
{
    g_ptr_array_unref(list);
}

static void release_array(void *array)
{
    g_array_unref(array);
}

GArray *arena_array(struct arena *arena, size_t element_size)
{
    return arena_own(arena, g_array_new(false, false, element_size), release_array);
}

GPtrArray *arena_list(struct arena *arena)
{
    return arena_own(arena, g_ptr_array_new(), release_list);
}

void *arena_alloc(struct arena *arena, size_t size)
{
    size = (MAX(size, 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (size > BLOCK_SIZE / 4)
        return arena_own(arena, g_malloc0(size), g_free);
    if (size > arena->left) {
        arena->left = !arena->next && size <= FIRST_BLOCK_SIZE ? FIRST_BLOCK_SIZE : BLOCK_SIZE;
        arena->next = arena_own(arena, g_malloc0(arena->left), g_free);
    }
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, size);
    return size > 0 ? memcpy(copy, data, size) : copy;
}

char *arena_strndup(struct arena *arena, const char *text, size_t length)
{
    return memcpy(arena_alloc(arena, length + 1), text, length);
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return arena_strndup(arena, text, strlen(text));
}
