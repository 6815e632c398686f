/* compilectl: picks a command, runs it and turns its outcome into an exit status. */
#include <stdio.h>
#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/memory.h"
#include "client/cli/terminal.h"

enum exit_status {
    EXIT_DONE,
    EXIT_FAILED,
    EXIT_USAGE,
    EXIT_NO_DAEMON
};

/* In the order of the help. */
static const struct cli_command *const commands[] = {
    // clang-format off
    &submit_command,
    &run_command,
    &graph_command,
    &explain_command,
    &report_command,
    &status_command,
    &ping_command,
    &quiesce_command,
    &wake_command,
    &shutdown_command,
    &cache_command,
    &why_command,
    &doctor_command,
    // clang-format on
};

static void print_overview(FILE *stream)
{
    fputs("Usage: compilectl COMMAND [ARGUMENTS] [OPTIONS]\n\n"
          "Compiles kernels and tensor graphs through the compile daemon, and manages it.\n"
          "A daemon is started if none runs, unless COMPILED_AUTOSTART=0.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nOptions of every command:\n", stream);
    cli_print_options(NULL, stream);
    fputs("\nExit status: 0 done, 1 the job or its input failed, 2 usage, 3 no daemon reachable.\n"
          "`compilectl COMMAND --help` describes a command, and `--version` prints the version.\n",
          stream);
}

static const struct cli_command *find_command(const char *name, struct error *err)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
        g_string_append_printf(names, "%s, ", commands[i]->name);
    }
    error_set(err, ERR_USAGE, "'%s' is not a command; they are %s--help and --version", name,
              names->str);
    return NULL;
}

static bool perform(const struct cli_command *command, int argc, char **argv, struct error *err)
{
    struct cli cli = { .command = command };
    bool done = cli_parse(&cli, argc, argv, err);
    if (done && cli_flag(&cli, "help"))
        cli_print_help(command);
    else if (done)
        done = command->run(&cli, err);
    compiled_disconnect(cli.client);
    cli_clear(&cli);
    return done;
}

static bool run(int argc, char **argv, struct error *err)
{
    int at = cli_skip_common_options(argc, argv);
    if (at < argc && strcmp(argv[at], "--version") == 0) {
        printf("compilectl %s\n", compiled_version());
        return true;
    }
    bool wants_help =
        at < argc && g_strv_contains((const char *[]){ "help", "--help", "-h", NULL }, argv[at]);
    if (at + wants_help >= argc) {
        print_overview(wants_help ? stdout : stderr);
        return wants_help || error_set(err, ERR_USAGE, "%s", "");
    }
    const struct cli_command *command = find_command(argv[at + wants_help], err);
    if (command && wants_help)
        cli_print_help(command);
    if (!command || wants_help)
        return command != NULL;

    /* Options before the command's name count as if they came after it. */
    memmove(argv + 1, argv, (size_t)at * sizeof *argv);
    return perform(command, argc - 1, argv + 1, err);
}

int main(int argc, char **argv)
{
    cli_exit_when_memory_runs_out();
    terminal_guard_streams();
    struct error err = { 0 };
    bool done = run(argc, argv, &err);
    if ((fflush(stdout) != 0 || ferror(stdout)) && done)
        done = error_set_errno(&err, "cannot write the output");
    if (done)
        return EXIT_DONE;
    if (err.message[0])
        fprintf(stderr, "compilectl: %s\n", g_strchomp(err.message));
    if (err.code == ERR_UNAVAILABLE)
        return EXIT_NO_DAEMON;
    return err.code == ERR_USAGE ? EXIT_USAGE : EXIT_FAILED;
}
