#include "daemon/kernel/watch/held_call.h"

#include <fcntl.h>
#include <glib.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "daemon/kernel/watch/probe_call.h"
#include "shared/scope.h"

#if defined(__x86_64__)
#define NATIVE_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "name this architecture's AUDIT_ARCH value"
#endif

enum {
    SMALLEST_PAGE = 4096,
    USUAL_STRING = 256,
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
    { SYS_getcwd, TRACE_LOCATE, .path = 0 },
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
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define EMIT(program, ...)                                          \
    do {                                                            \
        const struct sock_filter emitted[] = { __VA_ARGS__ };       \
        g_array_append_vals((program), emitted, COUNT_OF(emitted)); \
    } while (0)

static GArray *filter_new(uint32_t hold)
{
    GArray *program = g_array_new(false, false, sizeof(struct sock_filter));
    EMIT(program, LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCHITECTURE, 1, 0),
         RETURN(hold | 1), LOAD(nr));
    for (size_t i = 0; i < COUNT_OF(system_calls); i++) {
        const struct system_call *call = &system_calls[i];
        if (call->at_flags)
            EMIT(program, UNLESS(BPF_JEQ, call->number, 4), LOAD(args[call->at_flags - 1]),
                 UNLESS(BPF_JSET, AT_EMPTY_PATH, 1), RETURN(SECCOMP_RET_ALLOW), RETURN(hold));
        else
            EMIT(program, UNLESS(BPF_JEQ, call->number, 1), RETURN(hold));
    }
    EMIT(program, RETURN(SECCOMP_RET_ALLOW));
    return program;
}

int held_calls_filter(uint32_t action, unsigned long flags)
{
    g_autoptr(GArray) program = filter_new(action);
    struct sock_fprog filter = { (unsigned short)program->len, (void *)program->data };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
}

int held_call_number(uint32_t architecture, int number)
{
    return architecture == NATIVE_ARCHITECTURE ? number : -1;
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
    for (size_t used = 0, size; used <= PATH_MAX; used += size) {
        size = MIN(USUAL_STRING + used, SMALLEST_PAGE - (address + used) % SMALLEST_PAGE);
        text = g_realloc(text, used + size);
        if (!read_memory(thread, address + used, text + used, size))
            return NULL;
        if (memchr(text + used, '\0', size))
            return TAKE(text);
    }
    return NULL;
}

static char *read_socket_path(const struct held_call *held)
{
    struct sockaddr_un address = { 0 };
    read_memory(held->thread, held->arguments[1], &address,
                MIN(held->arguments[2], sizeof address));
    return g_strndup(address.sun_path, address.sun_family == AF_UNIX ? sizeof address.sun_path : 0);
}

static bool is_from_probe(const struct held_call *held)
{
    return held->number == SYS_faccessat && (int)held->arguments[0] == PROBE_DESCRIPTOR;
}

static char *read_path(const struct system_call *call, const struct held_call *held, bool moved)
{
    if (call->action == TRACE_CONNECT)
        return read_socket_path(held);
    if (!call->path)
        return g_strdup("");

    g_autofree char *path = read_string(held->thread, held->arguments[call->path - 1]);
    if (!path || is_from_probe(held))
        return TAKE(path);
    int directory = call->directory ? (int)held->arguments[call->directory - 1] : AT_FDCWD;
    const char *name = path;
    if (g_str_has_prefix(path, OWN_DIRECTORY)) {
        name += strlen(OWN_DIRECTORY) + strspn(path + strlen(OWN_DIRECTORY), "/");
        directory = AT_FDCWD;
    }
    if (*name == '/' || (directory == AT_FDCWD && (!moved || !*name)))
        return g_strdup(name);

    g_autofree char *link = directory == AT_FDCWD
                                ? g_strdup_printf("/proc/%d/cwd", (int)held->thread)
                                : g_strdup_printf("/proc/%d/fd/%d", (int)held->thread, directory);
    g_autofree char *start = g_file_read_link(link, NULL);
    return start ? g_build_filename(start, name, NULL) : NULL;
}

static const struct system_call *system_call_of(int number)
{
    for (size_t i = 0; i < COUNT_OF(system_calls); i++) {
        if (system_calls[i].number == number)
            return &system_calls[i];
    }
    return NULL;
}

static enum trace_action action_of(const struct system_call *call, const struct held_call *held)
{
    if (is_from_probe(held))
        return TRACE_VARIABLE;
    uint64_t flags = call->open_flags ? held->arguments[call->open_flags - 1] : 0;
    if (flags & O_PATH)
        return TRACE_LOOK;
    return flags & (O_WRONLY | O_RDWR | O_CREAT) ? TRACE_WRITE : call->action;
}

void held_call_report(const struct held_call *held, const struct trace_plan *plan, bool *moved)
{
    const struct system_call *call = system_call_of(held->number);
    errno = 0;
    g_autofree char *path = call ? read_path(call, held, *moved) : NULL;

    /* A call with a bad pointer, or from a process that has died, does nothing. */
    if (!path && (errno == EFAULT || errno == ESRCH))
        return;
    struct trace_event event = { TRACE_BLIND, held->thread,
                                 "a program of another architecture ran" };
    if (path)
        event = (struct trace_event){ action_of(call, held), held->thread, path };
    else if (call)
        event.path = "this system does not let the daemon read the compiler's memory";
    plan->observe(&event, plan->observer);
    *moved |= event.action == TRACE_ENTER;
}
