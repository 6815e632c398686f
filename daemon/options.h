/* The daemon's settings. Each comes from its default, then the configuration file, then a
 * COMPILED_* variable, then the command line: the last that has it wins. */
#pragma once

#include <stdint.h>

#include "daemon/cache/remote/config.h"
#include "shared/log.h"

struct options {
    unsigned workers; /* 0: as many as there are CPUs to use */
    unsigned min_workers;
    uint64_t quiesce_after_us;
    uint64_t exit_after_us;
    uint64_t job_timeout_us;
    uint64_t job_memory; /* 0: no limit */
    uint64_t cache_size;
    char *socket; /* paths are absolute */
    char *cache_dir;
    char *log_file; /* or null */
    enum log_level log_level;
    struct remote_config remote;

    bool auto_started;
    bool exit_after_demanded; /* on the command line, so it applies however we were started */
    bool socket_configured;   /* in the file, which clients do not read */
};

enum options_result {
    OPTIONS_READY,
    OPTIONS_ANSWERED, /* --help or --version has been printed */
    OPTIONS_INVALID,
};

/* Clear the options whatever the result. */
enum options_result options_read(struct options *options, int argc, char **argv, struct error *err);
void options_clear(struct options *options);
