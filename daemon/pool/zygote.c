#include "daemon/pool/zygote.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/pool/process_tree.h"
#include "shared/scope.h"

struct child {
    uint32_t worker;
    pid_t pid;
    int conduit; /* -1 once it has been killed */
};

struct zygote {
    GHashTable *children; /* pid -> struct child */
    int deaths;           /* a signalfd for SIGCHLD */
    void (*serve)(int conduit);
};

static void child_free(void *data)
{
    struct child *child = data;
    release_fd(&child->conduit);
    g_free(child);
}

static void report(struct zygote_report news)
{
    TEMP_FAILURE_RETRY(send(ZYGOTE_CONTROL_FD, &news, sizeof news, MSG_NOSIGNAL));
}

static void kill_own_group(int signal_number)
{
    (void)signal_number;
    kill(0, SIGKILL);
}

/* If the supervisor dies together with the zygote, only the worker is left to end its compiler. */
static void die_with(pid_t parent)
{
    setpgid(0, 0);
    signal(SIGHUP, kill_own_group);
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
}

static _Noreturn void become_worker(struct zygote *zygote, pid_t parent, uint32_t worker,
                                    int conduit)
{
    die_with(parent);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "compiled-worker");
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    /* Sent from here, so that the supervisor knows the pid before any result. */
    report((struct zygote_report){ WORKER_FORKED, worker, getpid() });
    close(ZYGOTE_CONTROL_FD);
    close(zygote->deaths);
    g_hash_table_remove_all(zygote->children);

    zygote->serve(conduit);
    _exit(EXIT_SUCCESS);
}

static void fork_worker(struct zygote *zygote, uint32_t worker, int conduit)
{
    pid_t parent = getpid();
    pid_t pid = conduit < 0 ? -1 : fork();
    if (pid == 0)
        become_worker(zygote, parent, worker, conduit);
    if (pid < 0) {
        report((struct zygote_report){ WORKER_FORK_FAILED, worker, conduit < 0 ? EMFILE : errno });
        release_fd(&conduit);
        return;
    }
    struct child *child = g_new(struct child, 1);
    *child = (struct child){ worker, pid, conduit };
    g_hash_table_insert(zygote->children, GINT_TO_POINTER(pid), child);
}

static bool take_request(struct zygote *zygote)
{
    uint32_t worker;
    _Alignas(struct cmsghdr) char attached[CMSG_SPACE(sizeof(int))];
    struct msghdr packet = {
        .msg_iov = &(struct iovec){ &worker, sizeof worker },
        .msg_iovlen = 1,
        .msg_control = attached,
        .msg_controllen = sizeof attached,
    };
    if (recvmsg(ZYGOTE_CONTROL_FD, &packet, MSG_CMSG_CLOEXEC) != sizeof worker)
        return false;
    int conduit = -1;
    if (CMSG_FIRSTHDR(&packet))
        memcpy(&conduit, CMSG_DATA(CMSG_FIRSTHDR(&packet)), sizeof conduit);
    fork_worker(zygote, worker, conduit);
    return true;
}

static void reap(struct zygote *zygote)
{
    struct signalfd_siginfo ignored;
    if (read(zygote->deaths, &ignored, sizeof ignored) < 0)
        return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        process_kill_children(zygote->children);
        struct child *child = g_hash_table_lookup(zygote->children, GINT_TO_POINTER(pid));
        if (child) {
            report((struct zygote_report){ WORKER_ENDED, child->worker, status });
            g_hash_table_remove(zygote->children, GINT_TO_POINTER(pid));
        }
    }
}

/* Waits for one round of events. False once the supervisor has hung up. */
static bool attend(struct zygote *zygote)
{
    enum {
        CONTROL,
        DEATHS,
        CHANNELS
    };
    g_autoptr(GList) children = g_hash_table_get_values(zygote->children);
    g_autofree struct pollfd *watched = g_new0(struct pollfd, CHANNELS + g_list_length(children));
    watched[CONTROL] = (struct pollfd){ .fd = ZYGOTE_CONTROL_FD, .events = POLLIN };
    watched[DEATHS] = (struct pollfd){ .fd = zygote->deaths, .events = POLLIN };
    nfds_t count = CHANNELS;
    for (GList *link = children; link; link = link->next)
        watched[count++].fd = ((struct child *)link->data)->conduit; /* for hang-ups alone */
    if (TEMP_FAILURE_RETRY(poll(watched, count, -1)) < 0)
        return false;

    const struct pollfd *conduit = &watched[CHANNELS];
    for (GList *link = children; link; link = link->next, conduit++) {
        struct child *child = link->data;
        if (conduit->revents) {
            kill(child->pid, SIGKILL);
            release_fd(&child->conduit);
        }
    }
    if (watched[DEATHS].revents)
        reap(zygote);
    return !watched[CONTROL].revents || take_request(zygote);
}

int zygote_main(const char *runtime, void (*warm)(const char *runtime), void (*serve)(int conduit))
{
    prctl(PR_SET_NAME, "compiled-zygote");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (fcntl(ZYGOTE_CONTROL_FD, F_SETFD, FD_CLOEXEC) < 0)
        return EXIT_FAILURE;

    /* Warming can take long, and meanwhile nothing watches for a hang-up. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    warm(runtime);
    prctl(PR_SET_PDEATHSIG, 0);

    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, NULL);
    struct zygote zygote = {
        .children = g_hash_table_new_full(NULL, NULL, NULL, child_free),
        .deaths = signalfd(-1, &child_ended, SFD_CLOEXEC),
        .serve = serve,
    };
    while (zygote.deaths >= 0 && attend(&zygote))
        continue;
    process_end_descendants();
    g_hash_table_unref(zygote.children);
    return EXIT_SUCCESS;
}
