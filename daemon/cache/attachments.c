/* The directory of attachments. It may hold a user's files too, so only what has a name of the form
 * that we give is ever removed. */
#include "daemon/cache/internal.h"
#include "shared/paths.h"
#include "shared/scope.h"

#define NAME_PATTERN "^[a-z2-7]{16}-[0-9]{16}\\z"

/* Ids start again in a replaced database, and a path must never name other files. */
char *attachment_name(const struct digest_text *key)
{
    return path_printf("%.16s-%016" G_GINT64_FORMAT, key->text, g_get_real_time());
}

static bool is_unused(struct session *session, const char *name)
{
    return SQL_INTEGER(session, "SELECT NOT EXISTS (SELECT 1 FROM attachment WHERE name = ?)",
                       sql_text(name));
}

void cache_sweep_attachments(const struct cache *cache, struct session *session)
{
    g_autoptr(GDir) listing = g_dir_open(cache->attachments, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if ((!session || is_unused(session, name)) &&
            g_regex_match_simple(NAME_PATTERN, name, G_REGEX_RAW, 0)) {
            AUTO_FREE char *path = path_printf("%s/%s", cache->attachments, name);
            path_remove_tree(path);
        }
    }
}
