/* compilectl's frame. A command is a `struct cli_command`, declared at the end of this file and
 * listed in main.c; the frame parses its options, prints its help and reports its error.
 *
 * Every command also takes --json, --socket and --help. Results go to standard output, and
 * everything else to standard error. */
#pragma once

#include <glib.h>
#include <jansson.h>

#include "client/lib/client.h"

#define AUTO_JSON CLEANUP(json_decrefp)

enum {
    CLI_ANY_NUMBER = INT_MAX,
    CLI_MAX_OPTION_GROUPS = 4,
};

struct cli_option {
    const char *name;  /* without the dashes */
    char letter;       /* or 0 */
    const char *value; /* the value's name in the help; null for a flag */
    const char *help;
};

struct cli;

struct cli_command {
    const char *name;
    const char *usage;   /* what follows the name, such as "GRAPH --inputs FILE" */
    const char *summary; /* a line in the list of commands */
    const char *details; /* more for the command's own help; may be null */
    const struct cli_option *options[CLI_MAX_OPTION_GROUPS]; /* each ended by { 0 } */
    int min_arguments, max_arguments;
    bool takes_flags; /* what follows "--" goes to `flags`, not to `arguments` */

    /* A failure's code sets the exit status. Its message is printed unless it is empty. */
    bool (*run)(struct cli *cli, struct error *err);
};

struct cli {
    const struct cli_command *command;
    char **arguments; /* ended by null */
    int argument_count;
    char **flags; /* ended by null */
    bool json;

    compiled_options connection;
    compiled_client *client; /* use cli_client */
    GHashTable *given;       /* use cli_flag, cli_value and cli_values */
};

/* Options, by name. cli_value gives the last value or null, and cli_values all, ended by null. */
bool cli_flag(const struct cli *cli, const char *name);
const char *cli_value(const struct cli *cli, const char *name);
const char *const *cli_values(const struct cli *cli, const char *name);

/* The name of one option of a group that was given, or null. */
const char *cli_any_of(const struct cli *cli, const struct cli_option *group);

/* A number from 1, and one from 0. They leave it alone if the option was not given. */
bool cli_count(const struct cli *cli, const char *name, unsigned *count, struct error *err);
bool cli_index(const struct cli *cli, const char *name, unsigned *index, struct error *err);

/* Connects on first use. The frame disconnects. */
compiled_client *cli_client(struct cli *cli, struct error *err);

/* A command's parsed report, which the caller owns. `subject` may be null. */
json_t *cli_report(struct cli *cli, Pb__Command command, const char *subject, struct error *err);

/* Reads a file, or standard input for "-", up to the size of a request. Allocated. */
char *cli_read_input(const char *path, size_t *size, struct error *err);

/* Refuses an output that would replace one of the command's sources, which are ended by null.
 * `path` may be null. */
bool cli_check_output(const char *path, const char *const *sources, struct error *err);

/* compiled_job_wait that prints the job's diagnostics in full and leaves them out of `err`. */
bool cli_wait(compiled_job *job, struct error *err);

/* Prints a value on one line. */
void cli_print_json(const json_t *value);

/* A member's value; 0 or "" if it is missing. */
double cli_number(const json_t *object, const char *key);
const char *cli_string(const json_t *object, const char *key);

extern const struct cli_command submit_command;
extern const struct cli_command run_command;
extern const struct cli_command graph_command;
extern const struct cli_command explain_command;
extern const struct cli_command report_command;
extern const struct cli_command status_command;
extern const struct cli_command ping_command;
extern const struct cli_command quiesce_command;
extern const struct cli_command wake_command;
extern const struct cli_command shutdown_command;
extern const struct cli_command cache_command;
extern const struct cli_command why_command;
extern const struct cli_command doctor_command;
