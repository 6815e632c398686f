/* What tests share: a sandbox with a real daemon, the CLI, fake compilers and ways to wait.
 *
 * These helpers fail the running test rather than return an error. What they return belongs to
 * the sandbox and lasts until the test ends, unless it says otherwise. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#include <glib.h>
#include <jansson.h>

#include "client/lib/client.h"
#include "shared/clock.h"

#define ENDS_WITH_NULL __attribute__((sentinel))

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNDER_A_SANITIZER true
#else
#define UNDER_A_SANITIZER false
#endif

/* A scratch directory. For the test's length COMPILED_SOCKET, COMPILED_CACHE_DIR and
 * XDG_CONFIG_HOME point into it, COMPILED_DAEMON is this build's and COMPILED_AUTOSTART is 0.
 * Afterwards any daemon on the socket is stopped, and the environment and the working directory
 * are put back. */
struct sandbox {
    const char *directory;
    const char *socket;
    const char *cache;
    pid_t daemon; /* from sandbox_start; 0 if there is none */

    compiled_client *client; /* use sandbox_client */
    GArray *owned;
    char **outer_environment;
    int outer_directory;
};

/* The test's `*state` is the sandbox. The two functions also fit a whole group. */
#define sandbox_test(test) cmocka_unit_test_setup_teardown(test, sandbox_setup, sandbox_teardown)
int sandbox_setup(void **state);
int sandbox_teardown(void **state);

/* Has `release` called on the pointer when the test ends, last first. Returns the pointer. */
void *sandbox_own(struct sandbox *box, void *pointer, GDestroyNotify release);
const char *sandbox_printf(struct sandbox *box, const char *format, ...) PRINTF_LIKE(2);
json_t *sandbox_json(struct sandbox *box, const char *text);

/* Files, by their names in the sandbox. Writing creates directories and returns the full path. */
const char *sandbox_path(struct sandbox *box, const char *name);
const char *sandbox_write(struct sandbox *box, const char *name, const char *text);
const char *sandbox_read(struct sandbox *box, const char *name); /* "" if it is missing */
bool sandbox_has(struct sandbox *box, const char *name);
int sandbox_count_lines(struct sandbox *box, const char *name);

/* An executable shell script, in which $BOX is the sandbox's directory. */
const char *sandbox_script(struct sandbox *box, const char *name, const char *body);

/* A script that acts as cc. Before each build, but not before a probe of the toolchain, it adds
 * its pid as a line to the file NAME.runs and runs the shell commands in `prelude`. */
const char *sandbox_compiler(struct sandbox *box, const char *name, const char *prelude);

/* A prelude that holds builds back until the test writes the file "go". */
#define UNTIL_GO "while [ ! -e \"$BOX/go\" ] && [ -d \"$BOX\" ]; do sleep 0.02; done"

/* A file of the build that this test belongs to, such as "bin/compiled". */
const char *sandbox_built(struct sandbox *box, const char *name);

/* Programs */

struct finished_program {
    int status; /* the exit status, or 128 plus the signal */
    char *out;
    char *err;
};

/* Run a program, or compilectl, to its end. */
const struct finished_program *sandbox_run(struct sandbox *box, const char *program,
                                           ...) ENDS_WITH_NULL;
const struct finished_program *sandbox_ctl(struct sandbox *box, ...) ENDS_WITH_NULL;
const struct finished_program *sandbox_run_argv(struct sandbox *box, const char *const *argv);

/* Runs compilectl, which must succeed, and parses what it prints. Pass --json yourself. */
json_t *sandbox_ctl_json(struct sandbox *box, ...) ENDS_WITH_NULL;

/* Starts a program with its output appended to the file `log`. It dies with the test program. */
pid_t sandbox_spawn(struct sandbox *box, const char *log, const char *const *argv);

/* Waits for a child to end, and returns its status as `finished_program` has it. */
int process_wait(pid_t pid);

/* The daemon */

/* Starts `compiled` with these options, and waits until it listens. Its output is "daemon.log". */
void sandbox_start(struct sandbox *box, ...) ENDS_WITH_NULL;

/* A script that runs the daemon under these options of `ulimit`, such as "-n 64". */
const char *sandbox_limited_daemon(struct sandbox *box, const char *limits);

/* SIGTERM, after which it must exit with 0; and SIGKILL. Both wait. */
void sandbox_stop(struct sandbox *box);
void sandbox_kill(struct sandbox *box);

/* Waits for the daemon to end by itself, and returns its exit status. */
int sandbox_await_exit(struct sandbox *box);

/* The teardown's first step. False if a daemon did not exit cleanly. */
bool sandbox_end_daemons(struct sandbox *box);

/* One connection, made on first use. */
compiled_client *sandbox_client(struct sandbox *box);

/* A fresh status report, and a number in one by a path such as "queue.running". An array counts
 * as its length, so "workers" is how many there are; "workers.0.pid" looks inside. */
json_t *sandbox_status(struct sandbox *box);
long sandbox_status_number(struct sandbox *box, const char *path);

/* Processes, from /proc. Zombies count as gone. */

bool process_is_alive(pid_t pid);
int process_count_descriptors(pid_t pid);
int process_count_descendants(pid_t pid);
GArray *process_descendants(pid_t pid); /* of pid_t; the caller owns it */

/* The number after `field`, such as "Pss:", in a file such as "smaps_rollup"; 0 if it is gone. */
long process_number(pid_t pid, const char *file, const char *field);

/* Waiting and asserting */

/* Long enough for a loaded machine: only a test that fails waits this long. */
enum {
    PATIENCE_MS = 60000
};

#define WAIT_UNTIL(condition)                                     \
    do {                                                          \
        uint64_t wait_began_us = clock_now_us();                  \
        while (!(condition)) {                                    \
            if (!wait_a_moment(wait_began_us))                    \
                fail_msg("gave up waiting until %s", #condition); \
        }                                                         \
    } while (0)

/* Sleeps, for longer as the wait goes on. False once patience has run out. */
bool wait_a_moment(uint64_t began_us);

#define assert_contains(text, part)                                             \
    do {                                                                        \
        const char *searched = (text), *sought = (part);                        \
        if (!searched || !strstr(searched, sought))                             \
            fail_msg("no \"%s\" in: %s", sought, searched ? searched : "null"); \
    } while (0)

/* For a call that returns false or null and fills in a `struct error` or a `compiled_error`. */
#define assert_ok(call, error)                          \
    do {                                                \
        if (!(call))                                    \
            fail_msg("%s: %s", #call, (error).message); \
    } while (0)

#define assert_exits(program, expected)                                                     \
    do {                                                                                    \
        const struct finished_program *ended = (program);                                   \
        if (ended->status != (expected))                                                    \
            fail_msg("exit status %d, not %d: %s%s", ended->status, (expected), ended->out, \
                     ended->err);                                                           \
    } while (0)
