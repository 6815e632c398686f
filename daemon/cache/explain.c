#include "daemon/cache/explain.h"

#include <string.h>

#include "daemon/cache/secrets.h"
#include "proto/message.h"

enum {
    MAX_TEXT_SIZE = 8 << 20,
    MAX_PARTS_SHOWN = 8,
    MAX_LINES_SHOWN = 4,
    MAX_LINE_WIDTH = 160,
    LEAD_IN = 60, /* characters kept before the first difference in a line that is cut */
};

static char *part_text(const struct key_part *part)
{
    size_t size;
    const char *value = g_bytes_get_data(part->value, &size);
    if (size == 0)
        return g_strdup("");
    if (size > MAX_TEXT_SIZE || !g_utf8_validate_len(value, size, NULL)) {
        struct digest digest = digest_of(value, size);
        return g_strdup_printf("(%zu bytes, digest %.12s)", size, digest_text(&digest).text);
    }
    bool is_secret = g_str_has_prefix(part->name, "variable ") &&
                     secrets_name_looks_secret(part->name, strlen(part->name));
    return is_secret ? secrets_disguise(value, size) : secrets_hide(value, size);
}

Pb__KeyText *explain_key(const struct key *key)
{
    Pb__KeyText *text = message_new(&pb__key_text__descriptor);
    for (size_t i = 0; i < key->parts->len; i++) {
        const struct key_part *source = &g_array_index(key->parts, struct key_part, i);
        Pb__KeyText__Part *part = message_new(&pb__key_text__part__descriptor);
        part->name = g_utf8_make_valid(source->name, -1);
        part->text = part_text(source);
        MESSAGE_APPEND(text, parts, part);
    }
    return text;
}

struct lines {
    char **at;
    size_t count;
};

/* Splits in place. The caller frees `.at`. */
static struct lines split_lines(char *text)
{
    GPtrArray *lines = g_ptr_array_sized_new(1);
    while (text && *text)
        g_ptr_array_add(lines, strsep(&text, "\n"));
    size_t count = lines->len;
    return (struct lines){ (char **)g_ptr_array_free(lines, FALSE), count };
}

/* Returns how many lines went from the start. */
static size_t drop_common_ends(struct lines *a, struct lines *b)
{
    size_t dropped = 0;
    for (; a->count && b->count && g_str_equal(*a->at, *b->at); dropped++) {
        *a = (struct lines){ a->at + 1, a->count - 1 };
        *b = (struct lines){ b->at + 1, b->count - 1 };
    }
    while (a->count && b->count && g_str_equal(a->at[a->count - 1], b->at[b->count - 1]))
        a->count--, b->count--;
    return dropped;
}

/* The lines of `these` that `others` has none of, or fewer of. The caller frees `.at`. */
static struct lines lines_without(struct lines these, struct lines others)
{
    g_autoptr(GHashTable) spare = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < others.count; i++) {
        size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(spare, others.at[i]));
        g_hash_table_insert(spare, others.at[i], GSIZE_TO_POINTER(count + 1));
    }
    struct lines left = { .at = g_new(char *, these.count) };
    for (size_t i = 0; i < these.count; i++) {
        size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(spare, these.at[i]));
        if (count > 0)
            g_hash_table_insert(spare, these.at[i], GSIZE_TO_POINTER(count - 1));
        else
            left.at[left.count++] = these.at[i];
    }
    return left;
}

/* A long line is cut to the stretch where it begins to differ from its counterpart. */
static json_t *show_line(const char *line, const char *counterpart)
{
    size_t length = strlen(line), same = 0;
    while (line[same] && line[same] == counterpart[same])
        same++;
    size_t start = length > MAX_LINE_WIDTH && same > LEAD_IN ? same - LEAD_IN : 0;
    size_t width = MIN(length - start, MAX_LINE_WIDTH);
    g_autofree char *stretch = g_utf8_make_valid(line + start, width);
    return json_sprintf("%s%s%s", start ? "..." : "", g_strchug(stretch),
                        start + width < length ? "..." : "");
}

static json_t *show_lines(struct lines lines, struct lines counterparts)
{
    json_t *shown = json_array();
    for (size_t i = 0; i < MIN(lines.count, MAX_LINES_SHOWN); i++)
        json_array_append_new(
            shown, show_line(lines.at[i], i < counterparts.count ? counterparts.at[i] : ""));
    if (lines.count > MAX_LINES_SHOWN)
        json_array_append_new(shown, json_sprintf("(and %zu more)", lines.count - MAX_LINES_SHOWN));
    return shown;
}

static json_t *describe_change(const char *part, const char *before, const char *after)
{
    g_autofree char *old_text = g_strdup(before), *new_text = g_strdup(after);
    struct lines old = split_lines(old_text), new = split_lines(new_text);
    AUTO_FREE char **old_array = old.at, **new_array = new.at;
    bool several = old.count > 1 || new.count > 1;
    size_t first_line = drop_common_ends(&old, &new) + 1;

    struct lines removed = lines_without(old, new), added = lines_without(new, old);
    AUTO_FREE char **removed_array = removed.at, **added_array = added.at;
    if (removed.count == 0 && added.count == 0) /* only the order changed */
        removed = old, added = new;
    return json_pack("{ss so* so so}", "part", part, "line",
                     several ? json_integer(first_line) : NULL, "old", show_lines(removed, added),
                     "new", show_lines(added, removed));
}

static void free_string(void *string)
{
    g_string_free(string, TRUE);
}

/* Name -> GString. Parts that share a name are joined as lines. */
static GHashTable *texts_by_name(const Pb__KeyText *key)
{
    GHashTable *texts = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_string);
    for (size_t i = 0; i < key->n_parts; i++) {
        const Pb__KeyText__Part *part = key->parts[i];
        GString *text = g_hash_table_lookup(texts, part->name);
        if (text)
            g_string_append(g_string_append_c(text, '\n'), part->text);
        else
            g_hash_table_insert(texts, part->name, g_string_new(part->text));
    }
    return texts;
}

json_t *explain_difference(const Pb__KeyText *before, const Pb__KeyText *after)
{
    g_autoptr(GHashTable) old_texts = texts_by_name(before), new_texts = texts_by_name(after);
    json_t *changes = json_array();
    size_t count = after->n_parts + before->n_parts;
    for (size_t i = 0; i < count && json_array_size(changes) < MAX_PARTS_SHOWN; i++) {
        const char *name =
            i < after->n_parts ? after->parts[i]->name : before->parts[i - after->n_parts]->name;
        const GString *old = g_hash_table_lookup(old_texts, name);
        const GString *new = g_hash_table_lookup(new_texts, name);
        if (old && new ? !g_string_equal(old, new) : old != new)
            json_array_append_new(
                changes, describe_change(name, old ? old->str : NULL, new ? new->str : NULL));
        g_hash_table_remove(old_texts, name);
        g_hash_table_remove(new_texts, name);
    }
    return changes;
}
