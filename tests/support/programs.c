/* Running the daemon, the CLI and other programs in a sandbox. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/support/support.h"

/* `first`, then the arguments of the calling function after `last`. */
#define COLLECT_ARGV(box, first, last)                            \
    __extension__({                                               \
        va_list args;                                             \
        va_start(args, last);                                     \
        const char *const *collected = collect(box, first, args); \
        va_end(args);                                             \
        collected;                                                \
    })

static const char *const *collect(struct sandbox *box, const char *first, va_list args)
{
    GPtrArray *argv = g_ptr_array_new();
    for (const char *word = first; word; word = va_arg(args, const char *))
        g_ptr_array_add(argv, (void *)word);
    g_ptr_array_add(argv, NULL);
    return sandbox_own(box, g_ptr_array_free(argv, false), g_free);
}

static int open_output(struct sandbox *box, const char *name, int mode)
{
    int fd = open(sandbox_path(box, name), O_WRONLY | O_CREAT | O_CLOEXEC | mode, 0600);
    assert_return_code(fd, errno);
    return fd;
}

static pid_t spawn(const char *const *argv, int out, int err)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    pid_t pid = fork();
    assert_return_code(pid, errno);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(nothing, STDIN_FILENO);
        dup2(out, STDOUT_FILENO);
        dup2(err, STDERR_FILENO);
        execvp(argv[0], (char *const *)argv);
        perror(argv[0]);
        _exit(127);
    }
    return pid;
}

pid_t sandbox_spawn(struct sandbox *box, const char *log, const char *const *argv)
{
    AUTO_CLOSE int fd = open_output(box, log, O_APPEND);
    return spawn(argv, fd, fd);
}

int process_wait(pid_t pid)
{
    int status;
    assert_return_code(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)), errno);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

const struct finished_program *sandbox_run_argv(struct sandbox *box, const char *const *argv)
{
    AUTO_CLOSE int out = open_output(box, ".out", O_TRUNC);
    AUTO_CLOSE int err = open_output(box, ".err", O_TRUNC);
    struct finished_program *program = sandbox_own(box, g_new(struct finished_program, 1), g_free);
    program->status = process_wait(spawn(argv, out, err));
    program->out = (char *)sandbox_read(box, ".out");
    program->err = (char *)sandbox_read(box, ".err");
    return program;
}

const struct finished_program *sandbox_run(struct sandbox *box, const char *program, ...)
{
    return sandbox_run_argv(box, COLLECT_ARGV(box, program, program));
}

const struct finished_program *sandbox_ctl(struct sandbox *box, ...)
{
    return sandbox_run_argv(box, COLLECT_ARGV(box, sandbox_built(box, "bin/compilectl"), box));
}

json_t *sandbox_ctl_json(struct sandbox *box, ...)
{
    const struct finished_program *program =
        sandbox_run_argv(box, COLLECT_ARGV(box, sandbox_built(box, "bin/compilectl"), box));
    assert_exits(program, 0);
    return sandbox_json(box, program->out);
}

static compiled_client *try_connect(const struct sandbox *box, compiled_error *error)
{
    return compiled_connect(&(compiled_options){ .socket = box->socket, .no_autostart = true },
                            error);
}

static bool is_listening(struct sandbox *box)
{
    if (!process_is_alive(box->daemon)) {
        int status = process_wait(box->daemon);
        box->daemon = 0;
        fail_msg("the daemon exited with %d: %s", status, sandbox_read(box, "daemon.log"));
    }
    AUTO_CLIENT compiled_client *client = try_connect(box, NULL);
    return client != NULL;
}

void sandbox_start(struct sandbox *box, ...)
{
    assert_int_equal(box->daemon, 0);
    const char *const *argv = COLLECT_ARGV(box, sandbox_built(box, "bin/compiled"), box);
    box->daemon = sandbox_spawn(box, "daemon.log", argv);
    WAIT_UNTIL(is_listening(box));
}

const char *sandbox_limited_daemon(struct sandbox *box, const char *limits)
{
    return sandbox_script(box, "limited",
                          sandbox_printf(box,
                                         "exec bash -c 'ulimit %s && exec \"$@\"' - '%s' \"$@\"",
                                         limits, sandbox_built(box, "bin/compiled")));
}

int sandbox_await_exit(struct sandbox *box)
{
    pid_t pid = box->daemon;
    assert_true(pid > 0);
    box->daemon = 0;
    uint64_t began_us = clock_now_us();
    while (process_is_alive(pid) && wait_a_moment(began_us))
        continue;
    kill(pid, SIGKILL);
    return process_wait(pid);
}

static int end_daemon(struct sandbox *box, int signal_number)
{
    assert_true(box->daemon > 0);
    kill(box->daemon, signal_number);
    return sandbox_await_exit(box);
}

void sandbox_stop(struct sandbox *box)
{
    int status = end_daemon(box, SIGTERM);
    if (status != 0)
        fail_msg("the daemon exited with %d: %s", status, sandbox_read(box, "daemon.log"));
}

void sandbox_kill(struct sandbox *box)
{
    end_daemon(box, SIGKILL);
}

bool sandbox_end_daemons(struct sandbox *box)
{
    compiled_disconnect(TAKE(box->client));
    sandbox_write(box, "go", "");
    int status = box->daemon ? end_daemon(box, SIGTERM) : 0;
    if (status != 0)
        print_error("the daemon exited with %d: %s", status, sandbox_read(box, "daemon.log"));

    AUTO_CLIENT compiled_client *auto_started = try_connect(box, NULL);
    return (!auto_started || compiled_shutdown(auto_started, NULL)) && status == 0;
}

compiled_client *sandbox_client(struct sandbox *box)
{
    compiled_error error;
    if (!box->client)
        assert_ok(box->client = compiled_connect(NULL, &error), error);
    return box->client;
}

json_t *sandbox_status(struct sandbox *box)
{
    compiled_error error;
    AUTO_FREE char *report = compiled_status(sandbox_client(box), &error);
    assert_ok(report, error);
    return sandbox_json(box, report);
}

long sandbox_status_number(struct sandbox *box, const char *path)
{
    const json_t *value = sandbox_status(box);
    g_auto(GStrv) steps = g_strsplit(path, ".", 0);
    for (char **step = steps; *step; step++)
        value = json_is_array(value) ? json_array_get(value, strtoul(*step, NULL, 10))
                                     : json_object_get(value, *step);
    if (!json_is_array(value) && !json_is_number(value))
        fail_msg("the status has no number at %s", path);
    return json_is_array(value) ? (long)json_array_size(value) : (long)json_number_value(value);
}
