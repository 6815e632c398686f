#include "daemon/cache/remote/config.h"

#include <sys/stat.h>

#include "shared/io.h"
#include "shared/log.h"
#include "shared/scope.h"

#define KEY_ADVICE "make one with: (umask 077; head -c 32 /dev/urandom | base64 >FILE)"

enum {
    DEFAULT_PORT = 6379,
    MIN_KEY_SIZE = 16,
    MAX_KEY_SIZE = 4096,
};

static char *unless_empty(const char *text)
{
    return text && *text ? g_strdup(text) : NULL;
}

static bool parse_database(const char *path, guint64 *database)
{
    return !*path || g_str_equal(path, "/") ||
           g_ascii_string_to_unsigned(path + 1, 10, 0, INT_MAX, database, NULL);
}

struct redis_address *redis_address_parse(const char *url, struct error *err)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_HAS_PASSWORD, NULL);
    guint64 database = 0;
    if (uri && g_str_equal(g_uri_get_scheme(uri), "rediss")) {
        error_set(err, ERR_USAGE, "TLS is not built in: use redis:// to a local tunnel or proxy");
        return NULL;
    }
    if (!uri || !g_str_equal(g_uri_get_scheme(uri), "redis") || !g_uri_get_host(uri) ||
        !*g_uri_get_host(uri) || strchr(g_uri_get_host(uri), '@') || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri) || !parse_database(g_uri_get_path(uri), &database)) {
        error_set(err, ERR_USAGE,
                  "it is not of the form redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], with "
                  "any of @/?#%% in the password percent-encoded");
        return NULL;
    }

    /* redis://PASSWORD@HOST is common too. */
    const char *user = g_uri_get_user(uri), *password = g_uri_get_password(uri);
    struct redis_address *address = g_new(struct redis_address, 1);
    *address = (struct redis_address){
        .host = g_strdup(g_uri_get_host(uri)),
        .port = g_uri_get_port(uri) < 0 ? DEFAULT_PORT : g_uri_get_port(uri),
        .database = database,
        .user = password ? unless_empty(user) : NULL,
        .password = unless_empty(password ? password : user),
        .shown = g_uri_to_string_partial(uri, G_URI_HIDE_USERINFO),
    };
    return address;
}

void redis_address_free(struct redis_address *address)
{
    if (!address)
        return;
    g_free(address->host);
    g_free(address->user);
    g_free(address->password);
    g_free(address->shown);
    g_free(address);
}

static bool check_key(const char *key_file, size_t size, struct error *err)
{
    struct stat status;
    if (stat(key_file, &status) < 0)
        return error_set_errno(err, "%s", key_file);
    if (status.st_mode & S_IWOTH)
        return error_set(err, ERR_USAGE, "%s is unsafe: every user can write to it", key_file);
    if (size < MIN_KEY_SIZE)
        return error_set(err, ERR_USAGE, "the key in %s is shorter than %d bytes; " KEY_ADVICE,
                         key_file, MIN_KEY_SIZE);
    if (status.st_mode & S_IROTH)
        log_warning("every user can read %s, and so sign code that the fleet will load", key_file);
    return true;
}

GBytes *remote_read_key(const char *key_file, struct error *err)
{
    if (!key_file) {
        error_set(err, ERR_USAGE,
                  "--remote-cache needs --remote-key-file, to sign entries; " KEY_ADVICE);
        return NULL;
    }
    size_t size;
    AUTO_FREE char *key = io_read_file(key_file, MAX_KEY_SIZE, &size, err);

    /* Editors and secret stores disagree about a final newline. */
    while (key && size > 0 && g_ascii_isspace(key[size - 1]))
        size--;
    if (key && check_key(key_file, size, err))
        return g_bytes_new(key, size);
    error_prefix(err, "--remote-key-file");
    return NULL;
}
