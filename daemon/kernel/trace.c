#include "daemon/kernel/trace.h"

#include <fcntl.h>
#include <glib.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "shared/scope.h"

#if defined(__x86_64__)
#define NATIVE_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "name this architecture's AUDIT_ARCH value"
#endif

/* Newer than the headers of some systems that run kernels which have them. */
#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif
#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

enum {
    SMALLEST_PAGE = 4096,
    USUAL_STRING = 256,
    LONGEST_ARGUMENT = 128 << 10,
    EXIT_CANNOT_START = 127,
};

/* Argument positions count from 1; 0 means that the call has none. */
struct system_call {
    int number;
    enum trace_action action;
    int directory, path;
    int open_flags;
    int at_flags; /* with AT_EMPTY_PATH the call is fstat, which is let through */
};

static const struct system_call system_calls[] = {
    { SYS_openat, TRACE_READ, .directory = 1, .path = 2, .open_flags = 3 },
    { SYS_openat2, TRACE_READ, .directory = 1, .path = 2 },
    { SYS_newfstatat, TRACE_LOOK, .directory = 1, .path = 2, .at_flags = 4 },
    { SYS_statx, TRACE_LOOK, .directory = 1, .path = 2, .at_flags = 3 },
    { SYS_faccessat, TRACE_LOOK, .directory = 1, .path = 2 },
    { SYS_faccessat2, TRACE_LOOK, .directory = 1, .path = 2 },
    { SYS_readlinkat, TRACE_LINK, .directory = 1, .path = 2 },
    { SYS_execve, TRACE_RUN, .path = 1 },
    { SYS_execveat, TRACE_RUN, .directory = 1, .path = 2 },
    { SYS_mkdirat, TRACE_WRITE, .directory = 1, .path = 2 },
    { SYS_renameat, TRACE_WRITE, .directory = 3, .path = 4 },
    { SYS_renameat2, TRACE_WRITE, .directory = 3, .path = 4 },
    { SYS_chdir, TRACE_ENTER, .path = 1 },
    { SYS_fchdir, TRACE_ENTER, .path = 0 },
    { SYS_connect, TRACE_CONNECT, .path = 0 },
#ifdef SYS_open
    { SYS_open, TRACE_READ, .path = 1, .open_flags = 2 },
    { SYS_stat, TRACE_LOOK, .path = 1 },
    { SYS_lstat, TRACE_LOOK, .path = 1 },
    { SYS_access, TRACE_LOOK, .path = 1 },
    { SYS_readlink, TRACE_LINK, .path = 1 },
    { SYS_creat, TRACE_WRITE, .path = 1 },
    { SYS_mkdir, TRACE_WRITE, .path = 1 },
    { SYS_rename, TRACE_WRITE, .path = 2 },
#endif
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(test, value, skip) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skip)
#define HOLD BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define EMIT(program, ...)                                          \
    do {                                                            \
        const struct sock_filter emitted[] = { __VA_ARGS__ };       \
        g_array_append_vals((program), emitted, COUNT_OF(emitted)); \
    } while (0)

static GArray *filter_new(void)
{
    GArray *program = g_array_new(false, false, sizeof(struct sock_filter));
    EMIT(program, LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCHITECTURE, 1, 0), HOLD,
         LOAD(nr));
    for (size_t i = 0; i < COUNT_OF(system_calls); i++) {
        const struct system_call *call = &system_calls[i];
        if (call->at_flags)
            EMIT(program, UNLESS(BPF_JEQ, call->number, 4), LOAD(args[call->at_flags - 1]),
                 UNLESS(BPF_JSET, AT_EMPTY_PATH, 1), ALLOW, HOLD);
        else
            EMIT(program, UNLESS(BPF_JEQ, call->number, 1), HOLD);
    }
    EMIT(program, ALLOW);
    return program;
}

/* Returns the descriptor on which held calls arrive, or -1. */
static int filter_install(void)
{
    g_autoptr(GArray) program = filter_new();
    struct sock_fprog filter = { (unsigned short)program->len, (void *)program->data };
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                            flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &filter);
    if (listener < 0 && errno == EINVAL)
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
    return (int)listener;
}

/* The child's one message: its listener, or the errno of not having one. */
struct handover {
    int failure;
    struct iovec data;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void handover_init(struct handover *handover)
{
    *handover = (struct handover){
        .failure = ECHILD,
        .data = { &handover->failure, sizeof handover->failure },
        .message = { .msg_iov = &handover->data,
                     .msg_iovlen = 1,
                     .msg_control = handover->control,
                     .msg_controllen = sizeof handover->control },
    };
}

static void send_listener(int channel)
{
    struct handover handover;
    handover_init(&handover);
    AUTO_CLOSE int listener = filter_install();
    handover.failure = errno;
    struct cmsghdr *header = (struct cmsghdr *)handover.control;
    *header = (struct cmsghdr){ CMSG_LEN(sizeof listener), SOL_SOCKET, SCM_RIGHTS };
    memcpy(CMSG_DATA(header), &listener, sizeof listener);
    if (listener < 0)
        handover.message.msg_controllen = 0;
    sendmsg(channel, &handover.message, MSG_NOSIGNAL);
}

static int receive_listener(int channel)
{
    struct handover handover;
    handover_init(&handover);
    int listener = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(channel, &handover.message, MSG_CMSG_CLOEXEC)) > 0 &&
        handover.message.msg_controllen > 0)
        memcpy(&listener, CMSG_DATA((struct cmsghdr *)handover.control), sizeof listener);
    errno = handover.failure;
    return listener;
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
    send_listener(channel);
    _exit(plan->start(plan->argument));
}

struct tracer {
    const struct trace_plan *plan;
    bool moved; /* some process has changed its directory */
};

static void report(const struct tracer *tracer, struct trace_event event)
{
    tracer->plan->observe(&event, tracer->plan->observer);
}

static bool read_memory(pid_t thread, uint64_t address, void *buffer, size_t size)
{
    struct iovec here = { buffer, size }, there = { .iov_len = size };
    memcpy(&there.iov_base, &address, sizeof there.iov_base);
    return process_vm_readv(thread, &here, 1, &there, 1, 0) == (ssize_t)size;
}

/* No read crosses a page, since the next one may not be mapped. */
static char *read_string(pid_t thread, uint64_t address)
{
    g_autofree char *text = NULL;
    for (size_t used = 0, size; used <= LONGEST_ARGUMENT; used += size) {
        size = MIN(USUAL_STRING + used, SMALLEST_PAGE - (address + used) % SMALLEST_PAGE);
        text = g_realloc(text, used + size);
        if (!read_memory(thread, address + used, text + used, size))
            return NULL;
        if (memchr(text + used, '\0', size))
            return TAKE(text);
    }
    return NULL;
}

static char **read_arguments(pid_t thread, uint64_t address)
{
    GPtrArray *arguments = g_ptr_array_new();
    char *argument;
    do {
        uint64_t pointer = 0;
        read_memory(thread, address + arguments->len * sizeof pointer, &pointer, sizeof pointer);
        argument = pointer ? read_string(thread, pointer) : NULL;
        g_ptr_array_add(arguments, argument);
    } while (argument);
    return (char **)g_ptr_array_free(arguments, false);
}

static char *read_socket_path(const struct seccomp_notif *held)
{
    struct sockaddr_un address = { 0 };
    read_memory((pid_t)held->pid, held->data.args[1], &address,
                MIN(held->data.args[2], sizeof address));
    return g_strndup(address.sun_path, address.sun_family == AF_UNIX ? sizeof address.sun_path : 0);
}

static char *read_path(const struct tracer *tracer, const struct system_call *call,
                       const struct seccomp_notif *held)
{
    if (call->action == TRACE_CONNECT)
        return read_socket_path(held);
    if (!call->path)
        return g_strdup("");

    g_autofree char *path = read_string((pid_t)held->pid, held->data.args[call->path - 1]);
    if (path && g_str_has_prefix(path, OWN_DIRECTORY) && !tracer->moved)
        return g_strdup(path + strlen(OWN_DIRECTORY) + strspn(path + strlen(OWN_DIRECTORY), "/"));
    int directory = call->directory ? (int)held->data.args[call->directory - 1] : AT_FDCWD;
    if (!path || *path == '/' || (directory == AT_FDCWD && (!tracer->moved || !*path)))
        return TAKE(path);

    g_autofree char *link = directory == AT_FDCWD
                                ? g_strdup_printf("/proc/%u/cwd", held->pid)
                                : g_strdup_printf("/proc/%u/fd/%d", held->pid, directory);
    g_autofree char *start = g_file_read_link(link, NULL);
    return start ? g_build_filename(start, path, NULL) : NULL;
}

static const struct system_call *system_call_of(const struct seccomp_data *data)
{
    for (size_t i = 0; data->arch == NATIVE_ARCHITECTURE && i < COUNT_OF(system_calls); i++) {
        if (system_calls[i].number == data->nr)
            return &system_calls[i];
    }
    return NULL;
}

static enum trace_action action_of(const struct system_call *call, const struct seccomp_data *data)
{
    uint64_t flags = call->open_flags ? data->args[call->open_flags - 1] : 0;
    if (flags & O_PATH)
        return TRACE_LOOK;
    return flags & (O_WRONLY | O_RDWR | O_CREAT) ? TRACE_WRITE : call->action;
}

static void report_call(struct tracer *tracer, const struct seccomp_notif *held)
{
    pid_t thread = (pid_t)held->pid;
    const struct system_call *call = system_call_of(&held->data);
    errno = 0;
    g_autofree char *path = call ? read_path(tracer, call, held) : NULL;
    if (!path) {
        /* A call with a bad pointer, or from a process that has died, does nothing. */
        if (errno != EFAULT && errno != ESRCH)
            report(tracer, (struct trace_event){
                               TRACE_BLIND, thread,
                               .path = call ? "the system forbids reading the compiler's memory"
                                            : "a program of another architecture ran" });
        return;
    }
    g_auto(GStrv) arguments =
        call->action == TRACE_RUN ? read_arguments(thread, held->data.args[call->path]) : NULL;
    report(tracer, (struct trace_event){ action_of(call, &held->data), thread, path, arguments });
    tracer->moved |= call->action == TRACE_ENTER;
}

static void serve(struct tracer *tracer, int listener, int child)
{
    /* Hands the processor straight to the other side, which makes a held call five times cheaper.
     */
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);

    struct pollfd events[] = { { listener, POLLIN, 0 }, { child, POLLIN, 0 } };
    while (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), -1)) > 0 && !events[1].revents &&
           events[0].revents & POLLIN) {
        struct seccomp_notif held = { 0 };
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &held) < 0)
            continue;
        report_call(tracer, &held);
        struct seccomp_notif_resp answer = { held.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

static void follow(const struct trace_plan *plan, pid_t child, int channel)
{
    struct tracer tracer = { .plan = plan };
    AUTO_CLOSE int listener = receive_listener(channel);
    if (listener < 0) {
        g_autofree char *why =
            g_strdup_printf("this system does not let the daemon watch a compiler (seccomp: %s)",
                            g_strerror(errno));
        report(&tracer, (struct trace_event){ TRACE_BLIND, child, .path = why });
        return;
    }
    AUTO_CLOSE int handle = (int)syscall(SYS_pidfd_open, child, 0);
    serve(&tracer, listener, handle);
}

bool trace_run(const struct trace_plan *plan, int *status, struct error *err)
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

    follow(plan, child, channel);
    return TEMP_FAILURE_RETRY(waitpid(child, status, 0)) == child ||
           error_set_errno(err, "cannot wait for the compiler");
}
