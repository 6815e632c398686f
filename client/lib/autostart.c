/* Starts a daemon that owes nothing to this process: it is not our child, and has neither our
 * session, our descriptors nor most of our environment.
 *
 * Its standard error is a pipe, which it closes once a daemon listens. If none does, the text
 * is the reason. */
#include <ctype.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "client/lib/reach.h"
#include "shared/hard_limits.h"
#include "shared/paths.h"

enum {
    START_PATIENCE_MS = 60000
};

/* Jobs bring their own environment, so the daemon needs only its settings and where things are. */
static const char *const passed_prefixes[] = {
    "COMPILED_", "XDG_",          "HOME=",          "PATH=",         "LD_LIBRARY_PATH=",
    "TZ=",       "ASAN_OPTIONS=", "UBSAN_OPTIONS=", "TSAN_OPTIONS=",
};

/* From the directory of the file that holds this code: bin/ or lib/, then lib/ARCHITECTURE/. */
static const char *const installed_places[] = { "../bin/compiled", "../../bin/compiled" };

static bool is_passed(const char *variable)
{
    for (size_t i = 0; i < COUNT_OF(passed_prefixes); i++) {
        if (strncmp(variable, passed_prefixes[i], strlen(passed_prefixes[i])) == 0)
            return true;
    }
    return false;
}

static char **daemon_environment(char *added)
{
    size_t count = 0, kept = 0;
    while (environ && environ[count])
        count++;
    char **variables = calloc(count + 2, sizeof *variables);
    if (!variables)
        return NULL;
    variables[kept++] = added;
    for (size_t i = 0; i < count; i++) {
        if (is_passed(environ[i]))
            variables[kept++] = environ[i];
    }
    return variables;
}

/* The shared library, or the program that the static one is in. */
static char *own_file(void)
{
    Dl_info info;
    struct link_map *map;
    bool in_library =
        dladdr1(installed_places, &info, (void **)&map, RTLD_DL_LINKMAP) && map->l_name[0] != '\0';
    return realpath(in_library ? map->l_name : "/proc/self/exe", NULL);
}

/* A program under /tmp must not start whatever another user has put beside it. */
static bool is_trusted_program(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
           !S_ISDIR(status.st_mode) && access(path, X_OK) == 0;
}

/* The daemon that came with this library, or else the one on PATH. */
static char *installed_daemon(void)
{
    AUTO_FREE char *file = own_file();
    AUTO_FREE char *directory = file ? path_directory(file) : NULL;
    if (!directory && errno == ENOMEM)
        return NULL;
    for (size_t i = 0; directory && i < COUNT_OF(installed_places); i++) {
        AUTO_FREE char *path = path_printf("%s/%s", directory, installed_places[i]);
        if (!path || is_trusted_program(path))
            return TAKE(path);
    }
    return strdup("compiled");
}

/* The shell stands in for the first half of a double fork, which in a large threaded program
 * would be slow and would run its fork handlers. Returns an errno value. */
static int spawn_detached(const struct destination *destination, int report_fd)
{
    AUTO_FREE char *program =
        destination->program ? strdup(destination->program) : installed_daemon();
    AUTO_FREE char *limits = hard_limits_describe();
    AUTO_FREE char *assignment = limits ? path_printf(HARD_LIMITS_VARIABLE "=%s", limits) : NULL;
    AUTO_FREE char **environment = assignment ? daemon_environment(assignment) : NULL;
    if (!program || !environment)
        return ENOMEM;
    char *socket_option = destination->named_socket ? "--socket" : NULL;
    char *argv[] = { "sh",
                     "-c",
                     "exec \"$@\" &",
                     "sh",
                     program,
                     "--auto-started",
                     socket_option,
                     destination->socket,
                     NULL };

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int status = posix_spawn_file_actions_adddup2(&actions, report_fd, STDERR_FILENO)
        ?: posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0)
        ?: posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0)
        ?: posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

    pid_t shell;
    if (status == 0)
        status = posix_spawn(&shell, "/bin/sh", &actions, &attributes, argv, environment);
    if (status == 0)
        TEMP_FAILURE_RETRY(waitpid(shell, NULL, 0));
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

static bool await_report(int fd, struct error *err)
{
    char reason[ERROR_MESSAGE_SIZE];
    size_t used = 0;
    for (ssize_t count = 1; count > 0 && used<sizeof reason; used += count> 0 ? count : 0) {
        if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, START_PATIENCE_MS)) == 0)
            return error_set(err, ERR_UNAVAILABLE, "it did not listen within %d s",
                             START_PATIENCE_MS / 1000);
        count = TEMP_FAILURE_RETRY(read(fd, reason + used, sizeof reason - used));
    }
    while (used > 0 && isspace((unsigned char)reason[used - 1]))
        used--;
    return used == 0 || error_set(err, ERR_UNAVAILABLE, "%.*s", (int)used, reason);
}

static bool start(const struct destination *destination, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set_errno(err, "no pipe");
    AUTO_CLOSE int report_fd = ends[0];
    int status = spawn_detached(destination, ends[1]);
    close(ends[1]);
    errno = status;
    return status == 0 ? await_report(report_fd, err) : error_set_errno(err, "/bin/sh");
}

bool destination_start_daemon(const struct destination *destination, struct error *err)
{
    return start(destination, err) || error_prefix(err, "cannot start the daemon");
}
