#include "daemon/server/budget.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/resource.h>

#include "proto/protocol.h"
#include "shared/scope.h"
#include "shared/units.h"

enum {
    /* The loop's, nng's, the cache's and Redis's, and the files that threads have open. */
    OWN_DESCRIPTORS = 48,

    /* With which one worker still serves one client. */
    LEAST_DESCRIPTORS = 32,

    DESCRIPTORS_PER_WORKER = 2,     /* its conduit, and perhaps its zygote's socket */
    DESCRIPTORS_PER_CONNECTION = 3, /* the client's socket, and both ends of the one to nng */

    /* Workers get at most this part of the descriptors that are left. */
    WORKERS_SHARE = 4,

    /* Requests and replies get this part of the memory each, as they are copied on their way. */
    MESSAGES_SHARE = 16,

    /* On its way to a worker, with as much again to spare. */
    COPIES_OF_A_REQUEST = 8,
};

#define LEAST_MEMORY ((rlim_t)96 << 20)
#define MOST_REQUEST_BYTES ((size_t)1 << 30)
#define MOST_REPLY_BYTES ((size_t)256 << 20)

static rlim_t soft_limit(int resource)
{
    struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };
    getrlimit(resource, &limit);
    return limit.rlim_cur;
}

static unsigned count_open_descriptors(void)
{
    unsigned count = 0;
    g_autoptr(GDir) listing = g_dir_open("/proc/self/fd", 0, NULL);
    while (listing && g_dir_read_name(listing))
        count++;
    return count;
}

static unsigned descriptors_beyond(unsigned taken)
{
    rlim_t limit = MIN(soft_limit(RLIMIT_NOFILE), INT_MAX);
    return (unsigned)(limit - MIN(limit, taken));
}

bool budget_plan(struct budget *budget, struct error *err)
{
    unsigned inherited = count_open_descriptors();
    unsigned fixed = inherited + OWN_DESCRIPTORS, least = inherited + LEAST_DESCRIPTORS;
    if (soft_limit(RLIMIT_NOFILE) < least)
        return error_set(
            err, ERR_LIMIT,
            "the limit of %u open files is too low; raise it to %u or more (ulimit -n)",
            (unsigned)soft_limit(RLIMIT_NOFILE), least);
    rlim_t memory = MIN(soft_limit(RLIMIT_AS), soft_limit(RLIMIT_DATA));
    if (memory < LEAST_MEMORY)
        return error_set(err, ERR_LIMIT,
                         "the limit of %s of memory is too low; raise it to %s or more (ulimit -v "
                         "and -d)",
                         format_size(memory).text, format_size(LEAST_MEMORY).text);
    *budget = (struct budget){
        .fixed_descriptors = fixed,
        .most_workers = MAX(descriptors_beyond(fixed) / WORKERS_SHARE / DESCRIPTORS_PER_WORKER, 1),
        .largest_request = MIN(memory / COPIES_OF_A_REQUEST, PROTOCOL_MAX_REQUEST_SIZE),
        .request_bytes = MIN(memory / MESSAGES_SHARE, MOST_REQUEST_BYTES),
        .reply_bytes = MIN(memory / MESSAGES_SHARE, MOST_REPLY_BYTES),
    };
    return true;
}

static bool can_open(unsigned count)
{
    if (count == 0)
        return true;
    AUTO_CLOSE int fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    return fd >= 0 && can_open(count - 1);
}

/* The plan may be wrong, as it is once the limit has been lowered. So this also tries. */
bool budget_has_connection(const struct budget *budget, unsigned workers, size_t open)
{
    unsigned left =
        descriptors_beyond(budget->fixed_descriptors + workers * DESCRIPTORS_PER_WORKER);
    return open < CLAMP(left / DESCRIPTORS_PER_CONNECTION, 1, PROTOCOL_MAX_CONNECTIONS) &&
           can_open(DESCRIPTORS_PER_CONNECTION - 1);
}
