#include "shared/paths.h"

#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "shared/memory.h"
#include "shared/scope.h"

char *path_printf(const char *format, ...)
{
    char *path;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&path, format, args);
    va_end(args);
    return length < 0 ? NULL : path;
}

char *path_directory(const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    return copy ? strdup(dirname(copy)) : NULL;
}

/* XDG has relative values ignored. */
static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] == '/' ? value : NULL;
}

static char *xdg_path(const char *variable, const char *under_home, const char *name)
{
    const char *base = absolute_variable(variable);
    const char *home = absolute_variable("HOME");
    if (base)
        return path_printf("%s/%s", base, name);
    return home ? path_printf("%s/%s/%s", home, under_home, name) : NULL;
}

char *path_default_socket(void)
{
    const char *runtime = absolute_variable("XDG_RUNTIME_DIR");
    AUTO_FREE char *headless = path_printf("/run/compiled/%u/socket", (unsigned)geteuid());
    bool usual_runtime = !runtime || strncmp(runtime, "/run/user/", strlen("/run/user/")) == 0;
    if (!headless || (usual_runtime && access(headless, F_OK) == 0))
        return TAKE(headless);
    return runtime ? path_printf("%s/compiled/socket", runtime)
                   : path_printf("/tmp/compiled-%u/socket", (unsigned)geteuid());
}

char *path_default_cache(struct error *err)
{
    char *path = xdg_path("XDG_CACHE_HOME", ".cache", "compiled");
    if (!path)
        error_set(err, ERR_USAGE, "HOME is not set: set COMPILED_CACHE_DIR or pass --cache-dir");
    return path;
}

char *path_of_bundled(const char *name)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return NULL;
    AUTO_FREE char *bin = path_directory(program);
    AUTO_FREE char *prefix = path_directory(bin);
    return path_printf("%s/lib/compiled/%s", prefix, name);
}

char *path_default_config(void)
{
    return xdg_path("XDG_CONFIG_HOME", ".config", "compiled/compiled.conf");
}

static bool make_directories(const char *directory, struct error *err)
{
    if (mkdir(directory, 0700) == 0 || errno == EEXIST)
        return true;
    if (errno == ENOENT) {
        AUTO_FREE char *parent = path_directory(directory);
        if (!allocated(parent, err))
            return false;
        if (strcmp(parent, directory) != 0 && !make_directories(parent, err))
            return false;
        if (mkdir(directory, 0700) == 0 || errno == EEXIST)
            return true;
    }
    return error_set_errno(err, "cannot create %s", directory);
}

bool path_make_private(const char *directory, struct error *err)
{
    return make_directories(directory, err) && path_check_private(directory, err);
}

static bool is_trusted_owner(const struct stat *status)
{
    return status->st_uid == geteuid() || status->st_uid == 0;
}

/* Whoever can write to a parent can swap the directory, unless the sticky bit stops them. */
static bool check_parents(const char *path, struct error *err)
{
    AUTO_FREE char *parent = path_directory(path);
    if (!allocated(parent, err))
        return false;
    if (strcmp(parent, path) == 0)
        return true;
    struct stat status;
    if (stat(parent, &status) == 0 && (status.st_mode & S_IWOTH) && !(status.st_mode & S_ISVTX))
        return error_set(err, ERR_USAGE, "its parent %s is writable by every user", parent);
    return check_parents(parent, err);
}

bool path_check_private(const char *directory, struct error *err)
{
    struct stat link, status;
    AUTO_FREE char *real = realpath(directory, NULL);
    if (!real || lstat(directory, &link) < 0 || stat(real, &status) < 0)
        return error_set_errno(err, "%s", directory);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, ERR_USAGE, "%s is not a directory", directory);
    if (status.st_uid != geteuid() || !is_trusted_owner(&link))
        return error_set(err, ERR_USAGE,
                         "%s is unsafe: it belongs to another user, so use a directory of your own",
                         directory);
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return error_set(err, ERR_USAGE, "%s is unsafe: %s can write to it (chmod 700 %s)",
                         directory, status.st_mode & S_IWOTH ? "every user" : "its group", real);
    if (check_parents(real, err) && check_parents(directory, err))
        return true;
    return err && err->code == ERR_USAGE && error_prefix(err, "%s is unsafe", directory);
}

char *path_view(void)
{
    char mounts[64];
    ssize_t length = readlink("/proc/self/ns/mnt", mounts, sizeof mounts);
    struct stat root = { 0 };
    stat("/", &root);
    return path_printf("%.*s %llu:%llu", length < 0 ? 0 : (int)length, mounts,
                       (unsigned long long)root.st_dev, (unsigned long long)root.st_ino);
}

static int remove_visited(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    remove(path);
    return 0;
}

void path_remove_tree(const char *path)
{
    nftw(path, remove_visited, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
