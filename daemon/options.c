#include "daemon/options.h"

#include <getopt.h>
#include <glib.h>
#include <stdio.h>

#include "shared/clock.h"
#include "shared/io.h"
#include "shared/paths.h"
#include "shared/scope.h"
#include "shared/units.h"

enum {
    MAX_WORKERS = 1024,
    MAX_CONFIG_SIZE = 1 << 20
};

#define CONFIG_GROUP "compiled"

struct setting {
    const char *name;
    const char *value_name;
    bool (*parse)(const char *text, void *field, struct error *err);
    size_t offset;
    const char *fallback; /* or null */
    const char *help;
};

static bool parse_count_from(unsigned least, const char *text, unsigned *count, struct error *err)
{
    guint64 number;
    if (!g_ascii_string_to_unsigned(text, 10, least, MAX_WORKERS, &number, NULL))
        return error_set(err, ERR_USAGE, "'%s' is not a number from %u to %d", text, least,
                         MAX_WORKERS);
    *count = (unsigned)number;
    return true;
}

static bool as_count(const char *text, void *field, struct error *err)
{
    return parse_count_from(0, text, field, err);
}

static bool as_positive_count(const char *text, void *field, struct error *err)
{
    return parse_count_from(1, text, field, err);
}

static bool as_duration(const char *text, void *field, struct error *err)
{
    return parse_duration(text, field, err);
}

static bool as_size(const char *text, void *field, struct error *err)
{
    return parse_size(text, field, err);
}

/* No shell expands ~ in a file, a unit or --option=~/path. */
static bool as_path(const char *text, void *field, struct error *err)
{
    if (!*text)
        return error_set(err, ERR_USAGE, "the path is empty");
    bool in_home = g_str_has_prefix(text, "~/");
    g_autofree char *base = in_home ? g_strdup(g_get_home_dir()) : getcwd(NULL, 0);
    if (!base && !g_path_is_absolute(text))
        return error_set_errno(err, "'%s' is relative, and the working directory is gone", text);
    char **path = field;
    g_free(*path);
    *path = g_canonicalize_filename(in_home ? text + 2 : text, base);
    return true;
}

static bool as_log_level(const char *text, void *field, struct error *err)
{
    return log_parse_level(text, field, err);
}

static bool as_time_limit(const char *text, void *field, struct error *err)
{
    return as_duration(text, field, err) &&
           (*(uint64_t *)field != NEVER || error_set(err, ERR_USAGE, "it cannot be off"));
}

static bool as_redis_address(const char *text, void *field, struct error *err)
{
    struct redis_address **address = field;
    redis_address_free(TAKE(*address));
    return g_str_equal(text, "off") || (*address = redis_address_parse(text, err));
}

static bool as_read_only(const char *text, void *field, struct error *err)
{
    *(bool *)field = g_str_equal(text, "read-only");
    return *(bool *)field || g_str_equal(text, "read-write") ||
           error_set(err, ERR_USAGE, "'%s' is neither read-write nor read-only", text);
}

#define FIELD(name) offsetof(struct options, name)

static const struct setting settings[] = {
    { "workers", "N", as_positive_count, FIELD(workers), NULL,
      "most workers at once (the CPUs that affinity and quota allow)" },
    { "min-workers", "N", as_count, FIELD(min_workers), "0", "workers that stay when quiesced" },
    { "quiesce-after", "TIME", as_duration, FIELD(quiesce_after_us), "60s",
      "idle time before workers exit" },
    { "exit-after", "TIME", as_duration, FIELD(exit_after_us), "10m",
      "idle time before a daemon started on demand exits" },
    { "socket", "PATH", as_path, FIELD(socket), NULL,
      "where to listen ($XDG_RUNTIME_DIR/compiled/socket)" },
    { "cache-dir", "DIR", as_path, FIELD(cache_dir), NULL,
      "where results are kept (~/.cache/compiled)" },
    { "cache-size", "SIZE", as_size, FIELD(cache_size), "5G", "disk space for them" },
    { "job-timeout", "TIME", as_duration, FIELD(job_timeout_us), "10m",
      "longest that a job may hold a worker" },
    { "job-memory", "SIZE", as_size, FIELD(job_memory), NULL,
      "most memory for a job's processes (no limit)" },
    { "log-file", "FILE", as_path, FIELD(log_file), NULL, "where to log (standard error)" },
    { "log-level", "LEVEL", as_log_level, FIELD(log_level), "info",
      "error, warning, info or debug" },
    { "remote-cache", "URL", as_redis_address, FIELD(remote.address), "off",
      "redis://HOST:PORT, through which hosts share results" },
    { "remote-key-file", "FILE", as_path, FIELD(remote.key_file), NULL,
      "the secret that signs shared results" },
    { "remote-mode", "MODE", as_read_only, FIELD(remote.read_only), "read-write",
      "read-write or read-only" },
    { "remote-timeout", "TIME", as_time_limit, FIELD(remote.timeout_us), "500ms",
      "longest that a job waits for Redis, in all" },
    { "remote-lease", "TIME", as_time_limit, FIELD(remote.lease_us), "5s",
      "longest that others wait for a host that died" },
    { "remote-expiry", "TIME", as_duration, FIELD(remote.expiry_us), "168h",
      "how long Redis keeps an unused result" },
};

/* Past the settings' indexes, and clear of getopt's '?' and ':'. */
enum {
    FLAG_CONFIG = 256,
    FLAG_AUTO_STARTED,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_END
};

struct command_line {
    const char *values[COUNT_OF(settings)];
    const char *config;
};

static void print_help(void)
{
    puts("Usage: compiled [OPTION]...\n"
         "Compile tensor graphs and kernels for this user's programs, and cache the results.\n"
         "Stays in the foreground; SIGTERM lets running jobs finish.\n");
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const struct setting *setting = &settings[i];
        g_autofree char *usage = g_strconcat(setting->name, " ", setting->value_name, NULL);
        printf("  --%-22s %s", usage, setting->help);
        printf(setting->fallback ? " (%s)\n" : "\n", setting->fallback);
    }
    puts("  --config FILE            settings as key = value (~/.config/compiled/compiled.conf)\n"
         "  --help, --version\n\n"
         "Each option is also a key of that file and a variable, such as COMPILED_CACHE_DIR.\n"
         "A TIME takes ms, s, m or h, or is 'off'. A SIZE takes K, M or G.");
}

static enum options_result scan(int argc, char **argv, struct command_line *line,
                                struct options *options, struct error *err)
{
    struct option known[COUNT_OF(settings) + FLAG_END - FLAG_CONFIG + 1] = {
        { "config", required_argument, NULL, FLAG_CONFIG },
        { "auto-started", no_argument, NULL, FLAG_AUTO_STARTED },
        { "help", no_argument, NULL, FLAG_HELP },
        { "version", no_argument, NULL, FLAG_VERSION },
    };
    for (int i = 0; i < (int)COUNT_OF(settings); i++)
        known[FLAG_END - FLAG_CONFIG + i] =
            (struct option){ settings[i].name, required_argument, NULL, FLAG_END + i };

    optind = 0;
    for (int found; (found = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (found >= FLAG_END) {
            line->values[found - FLAG_END] = optarg;
        } else if (found == FLAG_CONFIG) {
            line->config = optarg;
        } else if (found == FLAG_AUTO_STARTED) {
            options->auto_started = true;
        } else if (found == FLAG_HELP || found == 'h') {
            print_help();
            return OPTIONS_ANSWERED;
        } else if (found == FLAG_VERSION) {
            puts("compiled " COMPILED_VERSION);
            return OPTIONS_ANSWERED;
        } else {
            error_set(err, ERR_USAGE, found == ':' ? "%s needs a value" : "unknown option %s",
                      argv[optind - 1]);
            return OPTIONS_INVALID;
        }
    }
    if (optind == argc)
        return OPTIONS_READY;
    error_set(err, ERR_USAGE, "unexpected argument '%s'; jobs go to compilectl", argv[optind]);
    return OPTIONS_INVALID;
}

static bool apply(struct options *options, const struct setting *setting, const char *text,
                  struct error *err)
{
    return setting->parse(text, (char *)options + setting->offset, err);
}

/* Replaces every match. */
static char *substitute(const char *text, const char *pattern, const char *replacement)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    return g_regex_replace(regex, text, -1, 0, replacement, 0, NULL);
}

static bool apply_config_value(struct options *options, const struct setting *setting,
                               const char *written, struct error *err)
{
    g_autofree char *value = substitute(written, "\\s+#[^\"']*$", "");
    g_autofree char *unquoted = g_shell_unquote(g_strstrip(value), NULL);
    const char *text = unquoted ? unquoted : value;

    /* It would depend on the directory of whichever client starts the daemon. */
    if (setting->parse == as_path && *text != '/' && !g_str_has_prefix(text, "~/"))
        return error_set(err, ERR_USAGE, "'%s' starts with neither / nor ~/", text);
    return apply(options, setting, text, err);
}

static bool apply_config_key(struct options *options, GKeyFile *file, const char *key,
                             struct error *err)
{
    g_autofree char *name = g_strdelimit(g_strdup(key), "_", '-');
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (g_str_equal(settings[i].name, name)) {
            g_autofree char *value = g_key_file_get_value(file, CONFIG_GROUP, key, NULL);
            return apply_config_value(options, &settings[i], value, err) ||
                   error_prefix(err, "%s", key);
        }
    }
    return error_set(err, ERR_USAGE, "unknown key '%s'", key);
}

static bool apply_config_text(struct options *options, const char *text, struct error *err)
{
    /* The group's heading is optional, and so is the mark that Windows editors put first. */
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    text += g_str_has_prefix(text, byte_order_mark) ? strlen(byte_order_mark) : 0;
    g_autofree char *headed = g_strconcat("[" CONFIG_GROUP "]\n", text, NULL);

    g_autoptr(GKeyFile) file = g_key_file_new();
    g_autoptr(GError) problem = NULL;
    if (!g_key_file_load_from_data(file, headed, (gsize)-1, G_KEY_FILE_NONE, &problem))
        return error_set(err, ERR_USAGE, "%s", problem->message);
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    if (groups[1])
        return error_set(err, ERR_USAGE, "unknown group [%s]", groups[1]);
    g_auto(GStrv) keys = g_key_file_get_keys(file, CONFIG_GROUP, NULL, NULL);
    for (char **key = keys; *key; key++) {
        if (!apply_config_key(options, file, *key, err))
            return false;
    }
    return true;
}

static bool apply_config(struct options *options, const char *named, struct error *err)
{
    g_autofree char *usual = path_default_config();
    const char *path = named && *named ? named : usual;
    if (!path || (path == usual && access(path, F_OK) < 0))
        return true;
    size_t size;
    g_autofree char *text = io_read_file(path, MAX_CONFIG_SIZE, &size, err);
    if (!text)
        return false;
    if (strlen(text) != size)
        return error_set(err, ERR_USAGE, "%s holds NUL bytes; save it as UTF-8", path);
    return apply_config_text(options, text, err) || error_prefix(err, "%s", path);
}

static bool apply_overrides(struct options *options, const struct command_line *line,
                            struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const struct setting *setting = &settings[i];
        g_autofree char *upper = g_strdelimit(g_ascii_strup(setting->name, -1), "-", '_');
        g_autofree char *variable = g_strconcat("COMPILED_", upper, NULL);
        const char *text = line->values[i] ? line->values[i] : getenv(variable);
        if (!text || (!*text && !line->values[i]))
            continue;
        if (!apply(options, setting, text, err))
            return line->values[i] ? error_prefix(err, "--%s", setting->name)
                                   : error_prefix(err, "%s", variable);
        if (setting->offset == FIELD(socket))
            options->socket_configured = false;
        if (setting->offset == FIELD(exit_after_us))
            options->exit_after_demanded = line->values[i] != NULL;
    }
    return true;
}

static bool settle(struct options *options, const struct command_line *line, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (settings[i].fallback)
            apply(options, &settings[i], settings[i].fallback, err);
    }
    if (!apply_config(options, line->config ? line->config : getenv("COMPILED_CONFIG"), err))
        return false;
    options->socket_configured = options->socket != NULL;
    if (!apply_overrides(options, line, err))
        return false;

    if (options->workers && options->min_workers > options->workers)
        return error_set(err, ERR_USAGE, "--min-workers (%u) is more than --workers (%u)",
                         options->min_workers, options->workers);
    if (!options->socket)
        options->socket = path_default_socket();
    if (!options->cache_dir)
        options->cache_dir = path_default_cache(err);
    return options->cache_dir != NULL;
}

/* A complaint may repeat a misplaced URL, with its password. The form "://[[USER]" stays. */
static void hide_urls(struct error *err)
{
    g_autofree char *hidden = substitute(err->message, "://[^\\s[]\\S*", "://...");
    error_set(err, err->code, "%s", hidden);
}

enum options_result options_read(struct options *options, int argc, char **argv, struct error *err)
{
    *options = (struct options){ 0 };
    struct command_line line = { 0 };
    enum options_result result = scan(argc, argv, &line, options, err);
    if (result == OPTIONS_READY && !settle(options, &line, err))
        result = OPTIONS_INVALID;
    if (result == OPTIONS_INVALID)
        hide_urls(err);
    return result;
}

void options_clear(struct options *options)
{
    redis_address_free(TAKE(options->remote.address));
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (settings[i].parse == as_path)
            g_clear_pointer((char **)((char *)options + settings[i].offset), g_free);
    }
}
