#include "daemon/pool/nursery.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/loop/loop.h"
#include "daemon/pool/process_tree.h"
#include "daemon/pool/zygote.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/scope.h"

struct zygote_link {
    uv_poll_t reports;
    struct nursery *nursery;
    char *runtime;
    pid_t pid;
    int control;
    bool warm;           /* once it has reported anything */
    GHashTable *workers; /* the numbers of those that have not ended */
    uint64_t unused_since_us;
};

struct nursery {
    uv_signal_t deaths;
    const char *executable;
    struct nursery_events events;
    GHashTable *by_runtime; /* runtime -> struct zygote_link, owning */
    GHashTable *pids;       /* of the zygotes, stopped ones too, until they are reaped */
};

static void link_free(void *data)
{
    struct zygote_link *link = data;
    loop_close_and_free(&link->reports);
    close(link->control);
    g_hash_table_unref(link->workers);
    g_free(link->runtime);
}

static void end_worker(struct zygote_link *link, uint32_t worker, const char *how)
{
    g_hash_table_remove(link->workers, GUINT_TO_POINTER(worker));
    link->unused_since_us = clock_now_us();
    link->nursery->events.ended(link->nursery->events.data, worker, how);
}

static void lose_zygote(struct zygote_link *link)
{
    log_warning("zygote %d died; the next job starts another", (int)link->pid);
    /* First, so that the jobs retried below do not ask the dead zygote for a worker. */
    g_hash_table_steal(link->nursery->by_runtime, link->runtime);
    g_autoptr(GList) workers = g_hash_table_get_keys(link->workers);
    for (GList *worker = workers; worker; worker = worker->next)
        end_worker(link, GPOINTER_TO_UINT(worker->data), "died with its zygote");
    link_free(link);
}

static void pass_on(struct zygote_link *link, struct zygote_report news)
{
    link->warm = true;
    if (news.event == WORKER_FORKED) {
        link->nursery->events.forked(link->nursery->events.data, news.worker, news.value);
        return;
    }
    g_autofree char *how = news.event == WORKER_ENDED
                               ? process_describe_end(news.value)
                               : g_strdup_printf("could not be forked: %s", g_strerror(news.value));
    end_worker(link, news.worker, how);
}

/* Reads them all, so that no worker's result is a turn of the loop ahead of its pid. */
static void on_reports(uv_poll_t *handle, int status, int events)
{
    (void)events;
    struct zygote_link *link = handle->data;
    struct zygote_report news;
    ssize_t size;
    while ((size = recv(link->control, &news, sizeof news, MSG_DONTWAIT)) == sizeof news)
        pass_on(link, news);
    if (status < 0 || size >= 0 || errno != EAGAIN)
        lose_zygote(link);
}

/* In a session of its own, so that a terminal's Ctrl-C drains the daemon and spares the jobs. */
static int spawn(const char *executable, const char *runtime, int control, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, control, ZYGOTE_CONTROL_FD);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, ZYGOTE_CONTROL_FD + 1);

    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    char *arguments[] = { "compiled", ZYGOTE_ARGUMENT, (char *)runtime, NULL };
    int failure = posix_spawn(pid, executable, &files, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return failure;
}

static struct zygote_link *start_zygote(struct nursery *nursery, const char *runtime,
                                        struct error *err)
{
    int ends[2] = { -1, -1 };
    pid_t pid = 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0)
        errno = spawn(nursery->executable, runtime, ends[1], &pid);
    release_fd(&ends[1]);
    if (errno != 0) {
        error_set_errno(err, "cannot start a zygote");
        release_fd(&ends[0]);
        return NULL;
    }

    struct zygote_link *link = g_new(struct zygote_link, 1);
    *link = (struct zygote_link){
        .reports.data = link,
        .nursery = nursery,
        .runtime = g_strdup(runtime),
        .pid = pid,
        .control = ends[0],
        .workers = g_hash_table_new(NULL, NULL),
        .unused_since_us = clock_now_us(),
    };
    uv_poll_init(nursery->deaths.loop, &link->reports, link->control);
    uv_poll_start(&link->reports, UV_READABLE, on_reports);
    g_hash_table_insert(nursery->by_runtime, link->runtime, link);
    g_hash_table_add(nursery->pids, GINT_TO_POINTER(pid));
    return link;
}

static bool send_request(int control, uint32_t worker, int conduit)
{
    _Alignas(struct cmsghdr) char attached[CMSG_SPACE(sizeof conduit)] = { 0 };
    struct msghdr packet = {
        .msg_iov = &(struct iovec){ &worker, sizeof worker },
        .msg_iovlen = 1,
        .msg_control = attached,
        .msg_controllen = sizeof attached,
    };
    struct cmsghdr *header = (struct cmsghdr *)attached;
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof conduit);
    memcpy(CMSG_DATA(header), &conduit, sizeof conduit);
    return sendmsg(control, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof worker;
}

/* Once it has been reaped, its pid may be another process's. */
static bool is_unreaped(const struct zygote_link *link)
{
    return g_hash_table_contains(link->nursery->pids, GINT_TO_POINTER(link->pid));
}

/* A zygote that started while the daemon's limit was lowered must not keep that for good. */
static void share_descriptor_limit(pid_t zygote)
{
    struct rlimit ours, theirs;
    if (getrlimit(RLIMIT_NOFILE, &ours) == 0 &&
        prlimit(zygote, RLIMIT_NOFILE, NULL, &theirs) == 0 && theirs.rlim_cur < ours.rlim_cur)
        prlimit(zygote, RLIMIT_NOFILE, &ours, NULL);
}

int nursery_fork(struct nursery *nursery, const char *runtime, uint32_t worker, struct error *err)
{
    struct zygote_link *link = g_hash_table_lookup(nursery->by_runtime, runtime);
    if (!link)
        link = start_zygote(nursery, runtime, err);
    if (!link)
        return -1;
    if (is_unreaped(link))
        share_descriptor_limit(link->pid);

    int ends[2] = { -1, -1 };
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 &&
        send_request(link->control, worker, ends[1])) {
        g_hash_table_add(link->workers, GUINT_TO_POINTER(worker));
    } else {
        error_set_errno(err, "cannot ask the zygote for a worker");
        release_fd(&ends[0]);
    }
    release_fd(&ends[1]);
    return ends[0];
}

static void kill_zygote(const struct zygote_link *link)
{
    if (is_unreaped(link))
        kill(-link->pid, SIGKILL);
}

void nursery_abandon_warming(struct nursery *nursery, const char *runtime)
{
    const struct zygote_link *link = g_hash_table_lookup(nursery->by_runtime, runtime);
    if (link && !link->warm)
        kill_zygote(link);
}

void nursery_replace_silent(struct nursery *nursery, const char *runtime)
{
    const struct zygote_link *link = g_hash_table_lookup(nursery->by_runtime, runtime);
    if (link &&
        (link->warm || g_str_equal(runtime, PLAIN_RUNTIME) || process_is_stopped(link->pid))) {
        log_warning("zygote %d does not answer", (int)link->pid);
        kill_zygote(link);
    }
}

static uint64_t unused_since(const struct zygote_link *link)
{
    bool stays = g_str_equal(link->runtime, PLAIN_RUNTIME) || g_hash_table_size(link->workers) > 0;
    return stays ? NEVER : link->unused_since_us;
}

uint64_t nursery_unused_since(const struct nursery *nursery)
{
    uint64_t earliest = NEVER;
    GHashTableIter links;
    g_hash_table_iter_init(&links, nursery->by_runtime);
    for (void *link; g_hash_table_iter_next(&links, NULL, &link);)
        earliest = MIN(earliest, unused_since(link));
    return earliest;
}

void nursery_stop_unused(struct nursery *nursery, uint64_t time_us)
{
    GHashTableIter links;
    g_hash_table_iter_init(&links, nursery->by_runtime);
    for (void *link; g_hash_table_iter_next(&links, NULL, &link);) {
        if (unused_since(link) <= time_us)
            g_hash_table_iter_remove(&links);
    }
}

static void on_child_death(uv_signal_t *handle, int signal_number)
{
    (void)signal_number;
    struct nursery *nursery = handle->data;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        g_hash_table_remove(nursery->pids, GINT_TO_POINTER(pid));
    process_kill_children(nursery->pids);
}

struct nursery *nursery_new(uv_loop_t *loop, const char *executable, struct nursery_events events)
{
    struct nursery *nursery = g_new(struct nursery, 1);
    *nursery = (struct nursery){
        .deaths.data = nursery,
        .executable = executable,
        .events = events,
        .by_runtime = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, link_free),
        .pids = g_hash_table_new(NULL, NULL),
    };
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    uv_signal_init(loop, &nursery->deaths);
    uv_signal_start(&nursery->deaths, on_child_death, SIGCHLD);
    return nursery;
}

void nursery_free(struct nursery *nursery)
{
    g_hash_table_unref(nursery->by_runtime);
    process_end_descendants();
    g_hash_table_unref(nursery->pids);
    loop_close_and_free(&nursery->deaths);
}
