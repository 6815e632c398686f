/* The sandbox itself, and the files in it. */
#include <fcntl.h>
#include <sys/stat.h>

#include "shared/io.h"
#include "shared/paths.h"
#include "tests/support/support.h"

struct possession {
    void *pointer;
    GDestroyNotify release;
};

void *sandbox_own(struct sandbox *box, void *pointer, GDestroyNotify release)
{
    struct possession possession = { pointer, release };
    if (pointer)
        g_array_append_val(box->owned, possession);
    return pointer;
}

const char *sandbox_printf(struct sandbox *box, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = g_strdup_vprintf(format, args);
    va_end(args);
    return sandbox_own(box, text, g_free);
}

static void release_json(void *value)
{
    json_decref(value);
}

json_t *sandbox_json(struct sandbox *box, const char *text)
{
    json_error_t error;
    json_t *value = json_loads(text, JSON_DECODE_ANY, &error);
    if (!value)
        fail_msg("not JSON (%s): %s", error.text, text);
    return sandbox_own(box, value, release_json);
}

const char *sandbox_path(struct sandbox *box, const char *name)
{
    return sandbox_printf(box, "%s/%s", box->directory, name);
}

const char *sandbox_built(struct sandbox *box, const char *name)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    const char *tests = g_strrstr(program, "/tests/");
    assert_non_null(tests);
    return sandbox_printf(box, "%.*s/%s", (int)(tests - program), program, name);
}

static const char *write_file(struct sandbox *box, const char *name, const char *text, int mode)
{
    const char *path = sandbox_path(box, name);
    g_autofree char *directory = g_path_get_dirname(path);
    assert_return_code(g_mkdir_with_parents(directory, 0700), errno);
    struct error err;
    assert_ok(io_replace_file(path, text, strlen(text), (mode_t)mode, &err), err);
    return path;
}

const char *sandbox_write(struct sandbox *box, const char *name, const char *text)
{
    return write_file(box, name, text, 0644);
}

const char *sandbox_read(struct sandbox *box, const char *name)
{
    char *text = io_read_file(sandbox_path(box, name), SIZE_MAX, NULL, NULL);
    return text ? sandbox_own(box, text, free) : "";
}

bool sandbox_has(struct sandbox *box, const char *name)
{
    return access(sandbox_path(box, name), F_OK) == 0;
}

int sandbox_count_lines(struct sandbox *box, const char *name)
{
    int count = 0;
    for (const char *at = sandbox_read(box, name); (at = strchr(at, '\n')); at++)
        count++;
    return count;
}

const char *sandbox_script(struct sandbox *box, const char *name, const char *body)
{
    g_autofree char *directory = g_shell_quote(box->directory);
    return write_file(box, name, sandbox_printf(box, "#!/bin/sh\nBOX=%s\n%s\n", directory, body),
                      0755);
}

const char *sandbox_compiler(struct sandbox *box, const char *name, const char *prelude)
{
    /* Found now, as the test may go on to put this script on PATH as cc. */
    g_autofree char *real = g_find_program_in_path("cc");
    return sandbox_script(
        box, name,
        sandbox_printf(box,
                       "for word; do case $word in\n"
                       "  -E | '-###' | --version | -print-* | -dump*) exec '%s' \"$@\" ;;\n"
                       "esac; done\n"
                       "echo $$ >>\"$BOX/%s.runs\"\n"
                       "%s\n"
                       "exec '%s' \"$@\"",
                       real, name, prelude ? prelude : "", real));
}

static void isolate_environment(struct sandbox *box)
{
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++) {
        if (g_str_has_prefix(*name, "COMPILED_") && !g_str_has_prefix(*name, "COMPILED_TEST_"))
            unsetenv(*name);
    }
    unsetenv("NOTIFY_SOCKET");
    setenv("COMPILED_SOCKET", box->socket, 1);
    setenv("COMPILED_CACHE_DIR", box->cache, 1);
    setenv("COMPILED_DAEMON", sandbox_built(box, "bin/compiled"), 1);
    setenv("COMPILED_AUTOSTART", "0", 1);
    setenv("XDG_CONFIG_HOME", sandbox_path(box, "config"), 1);
    setenv("XDG_RUNTIME_DIR", sandbox_path(box, "run"), 1);
}

static void restore_environment(char **variables)
{
    clearenv();
    for (char **variable = variables; *variable; variable++) {
        g_auto(GStrv) parts = g_strsplit(*variable, "=", 2);
        if (parts[0] && parts[1])
            setenv(parts[0], parts[1], 1);
    }
}

int sandbox_setup(void **state)
{
    struct sandbox *box = g_new0(struct sandbox, 1);
    box->owned = g_array_new(false, false, sizeof(struct possession));
    box->outer_environment = g_get_environ();
    box->outer_directory = open(".", O_PATH | O_CLOEXEC);

    /* Not under TMPDIR, which may be too long for a socket's path. */
    char directory[] = "/tmp/compiled-test-XXXXXX";
    assert_non_null(mkdtemp(directory));
    box->directory = sandbox_own(box, realpath(directory, NULL), free);
    box->socket = sandbox_path(box, "run/compiled/socket");
    box->cache = sandbox_path(box, "cache");
    isolate_environment(box);
    *state = box;
    return 0;
}

int sandbox_teardown(void **state)
{
    struct sandbox *box = *state;
    bool ended_cleanly = sandbox_end_daemons(box);
    bool returned = fchdir(box->outer_directory) == 0;
    close(box->outer_directory);
    g_autofree char *directory = g_strdup(box->directory);
    restore_environment(box->outer_environment);
    g_strfreev(box->outer_environment);

    for (unsigned i = box->owned->len; i-- > 0;) {
        const struct possession *possession = &g_array_index(box->owned, struct possession, i);
        possession->release(possession->pointer);
    }
    path_remove_tree(directory); /* last, or daemons would see their sockets go */
    g_array_unref(box->owned);
    g_free(box);
    return ended_cleanly && returned ? 0 : -1;
}
