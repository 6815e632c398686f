/* Runs a process tree, and reports each path that it is about to use.
 *
 * A seccomp filter holds just the system calls that take a path until the observer has returned,
 * so the report is complete, failed look-ups included, and always precedes the use. */
#pragma once

#include <sys/types.h>

#include "shared/error.h"

/* Makes a relative path absolute without naming the directory. Events leave it out. */
#define OWN_DIRECTORY "/proc/self/cwd/"

enum trace_action {
    TRACE_LOOK,     /* stat or access */
    TRACE_READ,     /* open for reading */
    TRACE_WRITE,    /* create, replace or open for writing */
    TRACE_LINK,     /* readlink */
    TRACE_RUN,      /* exec */
    TRACE_ENTER,    /* chdir; the path may be empty */
    TRACE_LOCATE,   /* getcwd; the path is empty */
    TRACE_CONNECT,  /* the path is a Unix socket's, or empty */
    TRACE_VARIABLE, /* getenv, by way of probe.h; the path is the name */
    TRACE_BLIND,    /* something goes unseen; the path says why */
};

struct trace_event {
    enum trace_action action;
    pid_t thread;
    const char *path; /* if relative, then to the directory in which the tree started */
};

struct trace_plan {
    /* If it cannot be entered, the run fails once the tree uses a relative path. */
    const char *directory;
    const char *text_name; /* or null: of a source in memory, which is looked for to no effect */
    int input, output;     /* become standard input, and standard output and error */

    /* Runs in a forked child, and execs or returns the exit code. */
    int (*start)(void *argument);
    void *argument;

    void (*observe)(const struct trace_event *event, void *observer);
    void *observer;
};

/* Returns once the child has ended, with its wait status. The caller has no other thread, and
 * no other child that it cares about. */
bool trace_run(const struct trace_plan *plan, int *status, struct error *err);

/* Calls `start` on a thread instead, which spares a large process the page faults of a fork. Its
 * input and output stay the process's. False, with nothing called, where that cannot be traced. */
bool trace_call(const struct trace_plan *plan);
