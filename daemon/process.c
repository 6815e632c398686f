#include "daemon/process.h"

#include <fcntl.h>
#include <glib.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

#include "shared/io.h"
#include "shared/log.h"
#include "shared/scope.h"

enum {
    /* Three for each connection and a few for each worker. Compilers inherit the limit, and some
     * programs close every descriptor up to it. */
    ENOUGH_DESCRIPTORS = 8192,
    USUAL_STACK_SIZE = 8 << 20,
    THREAD_STACK_SIZE = 1 << 20,

    /* For ioprio_set, which has no header before Linux 5.15. */
    IO_PRIORITY_OF_PROCESS = 1,
    IO_PRIORITY_USUAL = 0,
};

/* The hard limit is as far as a process can go. */
static void set_soft_limit(int resource, rlim_t wanted)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0) {
        limit.rlim_cur = MIN(wanted, limit.rlim_max);
        setrlimit(resource, &limit);
    }
}

/* Otherwise a socket could become standard error, and receive the log. */
static void fill_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    release_fd(&fd);
}

/* The default is the stack's limit as it was at exec, which may be tiny, and of which nng's many
 * threads would reserve more than a limit on the address space allows. */
static void set_thread_stack_size(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

void process_prepare(void)
{
    fill_standard_descriptors();
    umask(077);
    if (chdir("/") < 0)
        log_warning("cannot leave the working directory: %s", g_strerror(errno));
    set_soft_limit(RLIMIT_NOFILE, ENOUGH_DESCRIPTORS);
    set_thread_stack_size();

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    /* malloc_trim cannot give back the top of other threads' arenas. */
    mallopt(M_ARENA_MAX, 1);
}

bool process_check_proc(struct error *err)
{
    return access("/proc/self/exe", F_OK) == 0 ||
           error_set_errno(err,
                           "the daemon needs /proc to be mounted, and cannot reach /proc/self");
}

void process_disinherit(void)
{
    closefrom(STDERR_FILENO + 1);

    cpu_set_t every_cpu[8]; /* the kernel narrows this to what the cgroup allows */
    memset(every_cpu, 0xff, sizeof every_cpu);
    sched_setaffinity(0, sizeof every_cpu, every_cpu);
    sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
    setpriority(PRIO_PROCESS, 0, 0);
    syscall(SYS_ioprio_set, IO_PRIORITY_OF_PROCESS, 0, IO_PRIORITY_USUAL);
    personality(PER_LINUX);
    AUTO_CLOSE int oom_score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    io_write_all(oom_score, "0", 1);

    static const int resources[] = { RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE,
                                     RLIMIT_NPROC };
    for (size_t i = 0; i < COUNT_OF(resources); i++)
        set_soft_limit(resources[i], RLIM_INFINITY);
    set_soft_limit(RLIMIT_STACK, USUAL_STACK_SIZE);
}

static _Noreturn void stand_by(pid_t daemon, const sigset_t *awaited)
{
    if (getpid() != 1)
        sd_notifyf(0, "MAINPID=%d", (int)daemon);
    closefrom(STDERR_FILENO + 1);
    for (int pending = SIGCONT;; sigwait(awaited, &pending)) {
        if (pending != SIGCHLD)
            kill(daemon, pending);
        int status;
        for (pid_t reaped; (reaped = waitpid(-1, &status, WNOHANG)) > 0;) {
            if (reaped == daemon)
                _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
        }
    }
}

static sigset_t signal_set(const int *signals)
{
    sigset_t set;
    sigemptyset(&set);
    while (*signals)
        sigaddset(&set, *signals++);
    return set;
}

bool process_leave_strangers(struct error *err)
{
    pid_t parent = getpid();
    bool has_children = waitpid(-1, NULL, WNOHANG) >= 0;
    if (parent != 1 && !has_children)
        return true;

    sigset_t awaited = signal_set((int[]){ SIGCHLD, SIGCONT, SIGINT, SIGTERM, 0 }), outer;
    sigprocmask(SIG_BLOCK, &awaited, &outer);
    signal(SIGCHLD, SIG_DFL);
    pid_t daemon = fork();
    if (daemon < 0)
        return error_set_errno(err, "cannot fork");
    if (daemon > 0)
        stand_by(daemon, &awaited);

    setsid(); /* or a terminal's Ctrl-C would come twice */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);

    /* The service manager must learn our pid before it hears from us. */
    sigset_t introduced = signal_set((int[]){ SIGCONT, 0 });
    sigwait(&introduced, &(int){ 0 });
    sigprocmask(SIG_SETMASK, &outer, NULL);
    return true;
}
