/* The arguments, environment and files with which a build's compiler starts. */
#pragma once

#include "daemon/kernel/cc/build.h"
#include "daemon/kernel/cc/flags.h"

/* A run's files are in `directory`. Those whose names start with "module" are outputs. */
struct command {
    struct flag_summary flags;
    bool links;
    bool skips_collect2;
    char *directory;
    char *output;
    GPtrArray *arguments;
    GPtrArray *environment;
    int input, messages;
};

/* The command must be released whether or not this succeeds. */
bool command_init(struct command *command, const struct build *build, bool may_skip_collect2,
                  struct error *err);
void command_release(struct command *command);
