#include "daemon/kernel/watch/trace.h"

#include <elf.h>
#include <glib.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "daemon/cache/context.h"
#include "daemon/kernel/watch/held_call.h"
#include "shared/io.h"
#include "shared/scope.h"

/* Newer than the headers of some systems that run kernels which have them. */
#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif
#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

/* Where a tree runs whose directory cannot be entered. Nothing can be made there. */
#define STAND_IN_DIRECTORY "/proc"

enum {
    EXIT_CANNOT_START = 127,
    THREAD_STACK_SIZE = 32 << 20,
};

struct tracer {
    const struct trace_plan *plan;
    pid_t child;
    bool moved;
    bool saw_a_call;
};

static void report(struct tracer *tracer, const struct held_call *held)
{
    tracer->saw_a_call = true;
    held_call_report(held, tracer->plan, &tracer->moved);
}

/* The quick way: held calls arrive on a descriptor, which the child hands over. */

static int open_process(pid_t process)
{
    return (int)syscall(SYS_pidfd_open, process, 0);
}

static int listener_install(void)
{
    /* TSYNC_ESRCH does nothing here but make kernels refuse that cannot let a held call go on. */
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW |
                          SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    AUTO_CLOSE int self = open_process(getpid());
    if (self < 0)
        return -1;
    int listener =
        held_calls_filter(SECCOMP_RET_USER_NOTIF, flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    return listener >= 0 ? listener : held_calls_filter(SECCOMP_RET_USER_NOTIF, flags);
}

/* The child's one message, with its listener if it has one. */
struct handover {
    char byte;
    struct iovec data;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void handover_init(struct handover *handover)
{
    *handover = (struct handover){
        .data = { &handover->byte, sizeof handover->byte },
        .message = { .msg_iov = &handover->data,
                     .msg_iovlen = 1,
                     .msg_control = handover->control,
                     .msg_controllen = sizeof handover->control },
    };
}

static void listener_send(int channel, int listener)
{
    struct handover handover;
    handover_init(&handover);
    struct cmsghdr *header = (struct cmsghdr *)handover.control;
    header->cmsg_len = CMSG_LEN(sizeof listener);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &listener, sizeof listener);
    if (listener < 0)
        handover.message.msg_controllen = 0;
    sendmsg(channel, &handover.message, MSG_NOSIGNAL);
}

static int listener_receive(int channel)
{
    struct handover handover;
    handover_init(&handover);
    int listener = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &handover.message, MSG_CMSG_CLOEXEC)) > 0 &&
        handover.message.msg_controllen > 0)
        memcpy(&listener, CMSG_DATA((struct cmsghdr *)handover.control), sizeof listener);
    return listener;
}

/* Until `ended` polls as ready. */
static void listener_serve(struct tracer *tracer, int listener, int ended)
{
    /* Hands the processor straight to the other side, which makes a held call four times cheaper.
     */
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);

    struct pollfd events[] = { { listener, POLLIN, 0 }, { ended, POLLIN, 0 } };
    while (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)) > 0 && !events[1].revents &&
           events[0].revents & POLLIN) {
        struct seccomp_notif note = { 0 };
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &note) < 0)
            continue;
        struct held_call held = { .thread = (pid_t)note.pid,
                                  .number = held_call_number(note.data.arch, note.data.nr) };
        memcpy(held.arguments, note.data.args, sizeof held.arguments);
        report(tracer, &held);
        struct seccomp_notif_resp answer = { note.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

/* The slow way, for old kernels and for sandboxes that allow no listener: ptrace. */

static long ptrace_with(int request, pid_t thread, long address, long data)
{
    return syscall(SYS_ptrace, request, thread, address, data);
}

static void report_stopped_call(struct tracer *tracer, pid_t thread)
{
    struct user_regs_struct now = { 0 };
    struct iovec registers = { &now, sizeof now };
    unsigned long is_foreign = 0;
    ptrace_with(PTRACE_GETREGSET, thread, NT_PRSTATUS, (long)&registers);
    ptrace_with(PTRACE_GETEVENTMSG, thread, 0, (long)&is_foreign);
#ifdef __x86_64__
    struct held_call held = { thread, (int)now.orig_rax, { now.rdi, now.rsi, now.rdx, now.r10 } };
#else
    struct held_call held = { thread, (int)now.regs[8], { 0 } };
    memcpy(held.arguments, now.regs, sizeof held.arguments);
#endif
    held.number = is_foreign ? -1 : held.number;
    report(tracer, &held);
}

static bool stops_begin(pid_t child)
{
    int status;
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
    if (ptrace_with(PTRACE_ATTACH, child, 0, 0) < 0)
        return false;
    TEMP_FAILURE_RETRY(waitpid(child, &status, __WALL));
    bool begun = ptrace_with(PTRACE_SETOPTIONS, child, 0, options) == 0;
    ptrace_with(begun ? PTRACE_CONT : PTRACE_DETACH, child, 0, 0);
    return begun;
}

/* Waits for the child, whether or not it is traced. */
static bool stops_serve(struct tracer *tracer, int *status)
{
    for (pid_t thread; (thread = TEMP_FAILURE_RETRY(waitpid(-1, status, __WALL))) > 0;) {
        if (!WIFSTOPPED(*status) && thread == tracer->child)
            return true;
        int event = *status >> 16, signal = WSTOPSIG(*status);
        if (event == PTRACE_EVENT_SECCOMP)
            report_stopped_call(tracer, thread);

        /* Each new process starts with a SIGSTOP that is not meant for it. */
        if (WIFSTOPPED(*status))
            ptrace_with(PTRACE_CONT, thread, 0, event || signal == SIGSTOP ? 0 : signal);
    }
    return false;
}

static void hold_own_calls(int channel)
{
    AUTO_CLOSE int listener = listener_install();
    listener_send(channel, listener);
    bool is_traced;
    if (listener < 0 && io_read_exactly(channel, &is_traced, sizeof is_traced) && is_traced)
        held_calls_filter(SECCOMP_RET_TRACE, 0);
}

_Noreturn static void run_child(const struct trace_plan *plan, int channel)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    if (dup2(plan->input, STDIN_FILENO) < 0 || dup2(plan->output, STDOUT_FILENO) < 0 ||
        dup2(plan->output, STDERR_FILENO) < 0 || chdir(plan->directory) < 0) {
        perror(plan->directory);
        _exit(EXIT_CANNOT_START);
    }
    hold_own_calls(channel);
    _exit(plan->start(plan->argument));
}

static bool follow(struct tracer *tracer, int channel, int *status)
{
    int listener = listener_receive(channel);
    if (listener >= 0) {
        AUTO_CLOSE int child = open_process(tracer->child);
        listener_serve(tracer, listener, child);
        close(listener);
    } else {
        bool is_traced = stops_begin(tracer->child);
        send(channel, &is_traced, sizeof is_traced, MSG_NOSIGNAL);
    }
    return stops_serve(tracer, status);
}

static bool run_in_directory(const struct trace_plan *plan, int *status, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set_errno(err, "cannot start the compiler");
    AUTO_CLOSE int channel = ends[0];
    pid_t child = fork();
    if (child == 0)
        run_child(plan, ends[1]);
    release_fd(&ends[1]);
    if (child < 0)
        return error_set_errno(err, "cannot start the compiler");

    struct tracer tracer = { .plan = plan, .child = child };
    if (!follow(&tracer, channel, status))
        return error_set_errno(err, "cannot wait for the compiler");
    const char *why = "this system lets the daemon use neither seccomp nor ptrace on a compiler";
    if (!tracer.saw_a_call)
        plan->observe(&(struct trace_event){ TRACE_BLIND, child, why }, plan->observer);
    return true;
}

struct displaced_run {
    const struct trace_plan *plan;
    char *relative_path; /* the first that was used */
};

/* Every compiler asks about ".". ld first tries there a library that a linker script names, and
 * NVRTC the names of its built-in files. */
static void observe_displaced(const struct trace_event *event, void *observer)
{
    struct displaced_run *run = observer;
    const char *path = event->path;
    bool is_relative = event->action <= TRACE_ENTER && *path && *path != '/';
    bool is_routine = strcmp(path, ".") == 0 || g_str_has_prefix(path, "__nv_") ||
                      g_strcmp0(path, run->plan->text_name) == 0 ||
                      g_regex_match_simple("^lib[^/]*\\.(a|so[.0-9]*)$", path, G_REGEX_RAW, 0);
    if (is_relative && !is_routine && !run->relative_path)
        run->relative_path = g_strdup(path);
    run->plan->observe(event, run->plan->observer);
}

bool trace_run(const struct trace_plan *plan, int *status, struct error *err)
{
    Pb__Context context = PB__CONTEXT__INIT;
    context.directory = (char *)plan->directory;
    if (context_has_directory(&context))
        return run_in_directory(plan, status, err);

    struct displaced_run run = { .plan = plan };
    struct trace_plan displaced = *plan;
    displaced.directory = STAND_IN_DIRECTORY;
    displaced.observe = observe_displaced;
    displaced.observer = &run;
    bool ran = run_in_directory(&displaced, status, err);
    g_autofree char *path = run.relative_path;
    return path ? context_refuse_path(&context, path, err) : ran;
}

struct traced_thread {
    const struct trace_plan *plan;
    int channel;
};

/* The filter and the directory are the thread's own, and end with it. */
static void *run_thread(void *argument)
{
    const struct traced_thread *thread = argument;
    bool entered = unshare(CLONE_FS) == 0 && chdir(thread->plan->directory) == 0;
    AUTO_CLOSE int listener = entered ? listener_install() : -1;
    listener_send(thread->channel, listener);
    if (listener >= 0) {
        release_fd(&listener);
        thread->plan->start(thread->plan->argument);
    }
    shutdown(thread->channel, SHUT_WR);
    return NULL;
}

bool trace_call(const struct trace_plan *plan)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    AUTO_CLOSE int channel = ends[0], far_end = ends[1];
    struct traced_thread traced = { plan, far_end };
    pthread_t thread;
    CLEANUP(pthread_attr_destroy) pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    if (pthread_create(&thread, &attributes, run_thread, &traced) != 0)
        return false;

    int listener = listener_receive(channel);
    if (listener >= 0) {
        listener_serve(&(struct tracer){ .plan = plan }, listener, channel);
        close(listener);
    }
    pthread_join(thread, NULL);
    return listener >= 0;
}
