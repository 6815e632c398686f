/* The arguments, environment and files with which a build's compiler starts. */
#pragma once

#include "daemon/kernel/cc/build.h"
#include "daemon/kernel/cc/flags.h"
#include "daemon/kernel/watch/watch.h"

/* What only the compiler's answer can confirm. */
struct guesses {
    enum driver driver;
    bool has_more_inputs; /* after the source */
};

struct guesses command_guess(const struct build *build);

/* True if the diagnostics show a wrong guess, so that the command is worth running again. */
bool command_correct_guesses(struct guesses *guesses, const char *diagnostics);

/* A run's files are in `directory`. Those whose names start with "module" are outputs. */
struct command {
    struct flag_summary flags;
    struct guesses guesses;
    bool links;
    bool names_profile;
    char *directory;
    char *output;

    /* Both null, or where a copy of the source lies and what diagnostics should call that place. */
    char *copy_directory, *source_directory;

    GPtrArray *arguments;
    GPtrArray *environment;
    int input, messages;
};

/* The command must be released whether or not this succeeds. */
bool command_init(struct command *command, const struct build *build, struct guesses guesses,
                  struct error *err);
void command_release(struct command *command);
