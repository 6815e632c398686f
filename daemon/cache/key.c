#include "daemon/cache/key.h"

#include <link.h>
#include <nettle/base16.h>
#include <string.h>

static size_t align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) / alignment * alignment;
}

static void append_build_id(GString *text, const uint8_t *notes, size_t size, size_t alignment)
{
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        ElfW(Nhdr) note;
        memcpy(&note, notes + at, sizeof note);
        size_t payload = align_up(at + sizeof note + note.n_namesz, alignment);
        if (note.n_type == NT_GNU_BUILD_ID) {
            size_t end = text->len;
            g_string_set_size(text, end + BASE16_ENCODE_LENGTH(note.n_descsz));
            base16_encode_update(text->str + end, note.n_descsz, notes + payload);
        }
        at = align_up(payload + note.n_descsz, alignment);
    }
}

static int describe_program(struct dl_phdr_info *program, size_t size, void *text)
{
    (void)size;
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        if (segment->p_type != PT_NOTE)
            continue;
        const uint8_t *notes = (const uint8_t *)(program->dlpi_addr + segment->p_vaddr);
        append_build_id(text, notes, segment->p_memsz, MAX(segment->p_align, 4));
    }
    return 1; /* the program comes first, and its libraries do not matter */
}

/* The linker's build id changes with any change to the code generator; the version need not. */
static GBytes *describe_daemon(void)
{
    GString *text = g_string_new(COMPILED_VERSION " build ");
    dl_iterate_phdr(describe_program, text);
    return g_string_free_to_bytes(text);
}

static void clear_part(void *element)
{
    struct key_part *part = element;
    g_free(part->name);
    g_bytes_unref(part->value);
}

static void add_part(struct key *key, const char *name, GBytes *value)
{
    struct key_part part = { .name = g_strdup(name), .value = value };
    g_array_append_val(key->parts, part);
}

struct key *key_new(const char *kind)
{
    struct key *key = g_new0(struct key, 1);
    key->owners = 1;
    key->parts = g_array_sized_new(FALSE, FALSE, sizeof(struct key_part), 16);
    g_array_set_clear_func(key->parts, clear_part);
    key_add_string(key, "kind", kind);
    add_part(key, "daemon", describe_daemon());
    return key;
}

struct key *key_share(const struct key *key)
{
    struct key *shared = (struct key *)key;
    shared->owners++;
    return shared;
}

void key_free(struct key *key)
{
    if (!key || --key->owners > 0)
        return;
    g_array_unref(key->parts);
    g_free(key);
}

void key_add(struct key *key, const char *name, const void *value, size_t size)
{
    add_part(key, name, g_bytes_new(value, size));
}

void key_add_string(struct key *key, const char *name, const char *value)
{
    if (value)
        key_add(key, name, value, strlen(value));
}

/* A line for each value, escaped so that no two lists give the same text. */
void key_add_list(struct key *key, const char *name, char *const *values, size_t count)
{
    GString *lines = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        for (const char *c = values[i]; *c; c++) {
            if (*c == '\\' || *c == '\n')
                g_string_append_c(lines, '\\');
            g_string_append_c(lines, *c == '\n' ? 'n' : *c);
        }
        g_string_append_c(lines, '\n');
    }
    add_part(key, name, g_string_free_to_bytes(lines));
}

void key_seal(struct key *key)
{
    struct hasher hasher;
    hasher_init(&hasher);
    for (size_t i = 0; i < key->parts->len; i++) {
        const struct key_part *part = &g_array_index(key->parts, struct key_part, i);
        size_t size;
        const void *value = g_bytes_get_data(part->value, &size);
        hasher_add_string(&hasher, part->name);
        hasher_add(&hasher, value, size);
    }
    key->digest = hasher_finish(&hasher);
}

char *key_text(const struct key *key, const char *name)
{
    for (size_t i = 0; i < key->parts->len; i++) {
        const struct key_part *part = &g_array_index(key->parts, struct key_part, i);
        if (g_str_equal(part->name, name))
            return g_strndup(g_bytes_get_data(part->value, NULL), g_bytes_get_size(part->value));
    }
    return NULL;
}
