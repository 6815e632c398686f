/* A command's options: one table drives both their parsing and their help. */
#pragma once

#include <stdio.h>

#include "client/cli/cli.h"

/* The index of the first argument that is neither --json nor --socket with its value. */
int cli_skip_common_options(int argc, char **argv);

/* Fills in a `cli` that has only its command. Call cli_clear even after a failure. */
bool cli_parse(struct cli *cli, int argc, char **argv, struct error *err);
void cli_clear(struct cli *cli);

/* The options of `command`, unless that is null, and then those of every command. */
void cli_print_options(const struct cli_command *command, FILE *stream);
void cli_print_help(const struct cli_command *command);
