#include "daemon/cache/context.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/stat.h>

#include "shared/scope.h"

/* Nothing can be made there. */
#define NO_DIRECTORY "/proc/(deleted)"

const char *context_directory(const Pb__Context *context)
{
    if (!context)
        return "/";
    return context->directory && *context->directory == '/' ? context->directory : NO_DIRECTORY;
}

/* Looking the dot up takes the right to enter. */
static char *inside_directory(const Pb__Context *context)
{
    return g_strconcat(context_directory(context), "/.", NULL);
}

bool context_has_directory(const Pb__Context *context)
{
    g_autofree char *inside = inside_directory(context);
    return access(inside, F_OK) == 0;
}

bool context_refuse_path(const Pb__Context *context, const char *path, struct error *err)
{
    const char *directory = context_directory(context);
    bool is_named = strcmp(directory, NO_DIRECTORY) != 0;
    return error_set(err, ERR_INPUT,
                     "cannot look for %s: the working directory%s%s %s; change to another, or use "
                     "absolute paths",
                     path, is_named ? " " : "", is_named ? directory : "",
                     is_named ? "cannot be entered by that name" : "has been deleted");
}

static const char *value_if_named(const char *assignment, const char *name)
{
    size_t length = strlen(name);
    bool named = strncmp(assignment, name, length) == 0 && assignment[length] == '=';
    return named ? assignment + length + 1 : NULL;
}

const char *context_variable(const Pb__Context *context, const char *name)
{
    for (size_t i = 0; context && i < context->n_environment; i++) {
        const char *assignment = context->environment[i];
        const char *value = *assignment == *name ? value_if_named(assignment, name) : NULL;
        if (value)
            return value;
    }
    return NULL;
}

const char *context_search_path(const Pb__Context *context)
{
    const char *path = context_variable(context, "PATH");
    return path ? path : "/usr/local/bin:/usr/bin:/bin";
}

int context_open_directory(const Pb__Context *context)
{
    g_autofree char *inside = inside_directory(context);
    return open(inside, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

char *context_path(const Pb__Context *context, const char *path)
{
    return *path == '/' ? g_strdup(path) : g_build_filename(context_directory(context), path, NULL);
}

static bool is_runnable(const Pb__Context *context, const char *path)
{
    g_autofree char *absolute = context_path(context, path);
    struct stat status;
    return stat(absolute, &status) == 0 && S_ISREG(status.st_mode) && access(absolute, X_OK) == 0;
}

char *context_find_command(const Pb__Context *context, const char *name)
{
    if (strchr(name, '/'))
        return is_runnable(context, name) ? g_strdup(name) : NULL;

    g_auto(GStrv) directories = g_strsplit(context_search_path(context), ":", -1);
    for (char **directory = directories; *directory; directory++) {
        g_autofree char *path = g_strconcat(**directory ? *directory : ".", "/", name, NULL);
        if (is_runnable(context, path))
            return TAKE(path);
    }
    return NULL;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static struct digest_text digest_variables(const Pb__Context *context, const char *prefix,
                                           size_t length)
{
    static const char *const ignored[] = { "_", "OLDPWD", "PWD", "SHLVL" };
    g_autoptr(GPtrArray) kept = g_ptr_array_new();
    for (size_t i = 0; context && i < context->n_environment; i++) {
        bool keep = strncmp(context->environment[i], prefix, length) == 0;
        for (size_t j = 0; j < COUNT_OF(ignored); j++)
            keep = keep && !value_if_named(context->environment[i], ignored[j]);
        if (keep)
            g_ptr_array_add(kept, context->environment[i]);
    }
    g_ptr_array_sort(kept, compare_strings);

    struct hasher hasher;
    hasher_init(&hasher);
    for (size_t i = 0; i < kept->len; i++)
        hasher_add_string(&hasher, kept->pdata[i]);
    struct digest digest = hasher_finish(&hasher);
    return digest_text(&digest);
}

struct digest_text context_environment_digest(const Pb__Context *context)
{
    return digest_variables(context, "", 0);
}

struct digest_text context_variable_digest(const Pb__Context *context, const char *name)
{
    if (g_str_has_suffix(name, "*"))
        return digest_variables(context, name, strlen(name) - 1);
    const char *value = context_variable(context, name);
    if (!value)
        return (struct digest_text){ "" };
    struct digest digest = digest_of(value, strlen(value));
    return digest_text(&digest);
}
