#include "shared/hard_limits.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "shared/paths.h"
#include "shared/scope.h"

/* The record is a symbolic link's text, so that no limit on the size of files stops it. */
#define RECORD_SUFFIX ".compiled-limits"

/* Past `enough` a limit fails no job, and so is no reason to replace a daemon. */
static const struct {
    int resource;
    rlim_t enough;
} limits[] = {
    { RLIMIT_AS, RLIM_INFINITY },    { RLIMIT_CPU, RLIM_INFINITY }, { RLIMIT_DATA, RLIM_INFINITY },
    { RLIMIT_FSIZE, RLIM_INFINITY }, { RLIMIT_NOFILE, 4096 },       { RLIMIT_NPROC, 16384 },
    { RLIMIT_STACK, 8 << 20 },
};

/* From 0 for the idle policy to NZERO for the usual priority. */
static int priority(void)
{
    int nice = getpriority(PRIO_PROCESS, 0);
    return sched_getscheduler(0) == SCHED_IDLE ? 0 : NZERO - (nice > 0 ? nice : 0);
}

/* Without privileges, seccomp and Landlock both need this flag. */
static bool is_sandboxed(void)
{
    return prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

/* Numbers that are higher where there is more room: the priority, one for the sandbox and one for
 * each resource. Then come "@" and the view. */
char *hard_limits_describe(void)
{
    char numbers[COUNT_OF(limits) * sizeof " 18446744073709551615"], *end = numbers;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rlimit limit = { 0 };
        getrlimit(limits[i].resource, &limit);
        rlim_t room = limit.rlim_max < limits[i].enough ? limit.rlim_max : limits[i].enough;
        end += sprintf(end, " %llu", (unsigned long long)room);
    }
    AUTO_FREE char *view = path_view();
    return view ? path_printf("%d %d%s@%s", priority(), !is_sandboxed(), numbers, view) : NULL;
}

bool hard_limits_record(const char *description, const char *socket)
{
    AUTO_FREE char *path = path_printf("%s" RECORD_SUFFIX, socket);
    return path && symlink(description, path) == 0;
}

bool hard_limits_remove_record(const char *socket)
{
    AUTO_FREE char *path = path_printf("%s" RECORD_SUFFIX, socket);
    return path && readlink(path, &(char){ 0 }, 1) == 1 && unlink(path) == 0;
}

static bool exceeds(char *ours, char *theirs)
{
    bool faster = strtol(ours, &ours, 10) > strtol(theirs, &theirs, 10);
    bool higher = false, lower = false;
    for (size_t i = 0; i < 1 + COUNT_OF(limits); i++) {
        unsigned long long our = strtoull(ours, &ours, 10), their = strtoull(theirs, &theirs, 10);
        higher |= our > their;
        lower |= our < their;
    }
    return (higher || (faster && !lower)) && strcmp(ours, theirs) == 0;
}

bool hard_limits_exceed_record(const char *description, const char *socket)
{
    char target[PATH_MAX], record[512] = "";
    if (!description || !realpath(socket, target))
        return false;
    AUTO_FREE char *path = path_printf("%s" RECORD_SUFFIX, target);
    return path && readlink(path, record, sizeof record - 1) > 0 &&
           exceeds((char *)description, record);
}
