#include "client/cli/arguments.h"

#include <getopt.h>
#include <string.h>

enum {
    /* getopt_long's code for an argument that is no option, and ours for the first long option. */
    CODE_ARGUMENT = 1,
    CODE_FIRST_OPTION = 256,
};

static const struct cli_option common_options[] = {
    { "json", 0, NULL, "print JSON" },
    { "socket", 0, "PATH", "the daemon's socket (COMPILED_SOCKET)" },
    { "help", 'h', NULL, "print this help" },
    { 0 },
};

static void add_group(GPtrArray *options, const struct cli_option *group)
{
    for (const struct cli_option *option = group; option && option->name; option++)
        g_ptr_array_add(options, (void *)option);
}

static GPtrArray *all_options(const struct cli_command *command)
{
    GPtrArray *options = g_ptr_array_new();
    for (size_t i = 0; command && i < COUNT_OF(command->options); i++)
        add_group(options, command->options[i]);
    add_group(options, common_options);
    return options;
}

void cli_print_options(const struct cli_command *command, FILE *stream)
{
    g_autoptr(GPtrArray) options = all_options(command);
    for (unsigned i = 0; i < options->len; i++) {
        const struct cli_option *option = options->pdata[i];
        char letter[] = { '-', option->letter, ',', '\0' };
        g_autofree char *form = g_strjoin(" ", option->name, option->value, NULL);
        fprintf(stream, "  %3s --%-20s  %s\n", option->letter ? letter : "", form, option->help);
    }
}

void cli_print_help(const struct cli_command *command)
{
    printf("Usage: compilectl %s%s%s\n\n%c%s.\n", command->name, command->usage ? " " : "",
           command->usage ? command->usage : "", g_ascii_toupper(command->summary[0]),
           command->summary + 1);
    if (command->details)
        printf("\n%s%s", command->details, g_str_has_suffix(command->details, "\n") ? "" : "\n");
    puts("\nOptions:");
    cli_print_options(command, stdout);
}

int cli_skip_common_options(int argc, char **argv)
{
    int at = 1;
    while (at < argc) {
        if (strcmp(argv[at], "--socket") == 0)
            at += 2;
        else if (strcmp(argv[at], "--json") == 0 || g_str_has_prefix(argv[at], "--socket="))
            at++;
        else
            break;
    }
    return MIN(at, argc);
}

static void record(struct cli *cli, const struct cli_option *option, char *value)
{
    GPtrArray *values = g_hash_table_lookup(cli->given, option->name);
    if (!values) {
        values = g_ptr_array_new();
        g_ptr_array_add(values, NULL);
        g_hash_table_insert(cli->given, (void *)option->name, values);
    }
    if (value)
        g_ptr_array_insert(values, (int)values->len - 1, value);
}

static const struct cli_option *option_of_code(const GPtrArray *options, int code)
{
    for (unsigned i = 0; i < options->len; i++) {
        const struct cli_option *option = options->pdata[i];
        if (code == CODE_FIRST_OPTION + (int)i || code == option->letter)
            return option;
    }
    return NULL;
}

static bool reject_option(const struct cli *cli, int code, const char *word, struct error *err)
{
    if (code == ':')
        return error_set(err, ERR_USAGE, "%s needs a value", word);
    if (optopt >= CODE_FIRST_OPTION)
        return error_set(err, ERR_USAGE, "%.*s takes no value", (int)strcspn(word, "="), word);
    return error_set(err, ERR_USAGE, "%s has no option %s%s", cli->command->name, word,
                     cli->command->takes_flags ? " (the compiler's flags go after --)" : "");
}

/* Stops at "--", and leaves `optind` at what follows it. */
static bool parse_options(struct cli *cli, int argc, char **argv, struct error *err)
{
    g_autoptr(GPtrArray) options = all_options(cli->command);
    g_autofree struct option *longs = g_new0(struct option, options->len + 1);
    g_autoptr(GString) letters = g_string_new("-:");
    for (unsigned i = 0; i < options->len; i++) {
        const struct cli_option *option = options->pdata[i];
        longs[i] = (struct option){ option->name, option->value ? required_argument : no_argument,
                                    NULL, CODE_FIRST_OPTION + (int)i };
        if (option->letter)
            g_string_append_printf(letters, "%c%s", option->letter, option->value ? ":" : "");
    }

    for (int code, at = optind; (code = getopt_long(argc, argv, letters->str, longs, NULL)) != -1;
         at = optind) {
        const struct cli_option *option = option_of_code(options, code);
        if (option)
            record(cli, option, option->value ? optarg : NULL);
        else if (code == CODE_ARGUMENT)
            cli->arguments[cli->argument_count++] = optarg;
        else
            return reject_option(cli, code, argv[at], err);
    }
    return true;
}

static bool check_argument_count(const struct cli *cli, struct error *err)
{
    const struct cli_command *command = cli->command;
    if (cli->argument_count < command->min_arguments)
        return error_set(err, ERR_USAGE, "usage: compilectl %s %s", command->name, command->usage);
    return cli->argument_count <= command->max_arguments ||
           error_set(err, ERR_USAGE, "%s does not expect '%s'; usage: compilectl %s %s",
                     command->name, cli->arguments[command->max_arguments], command->name,
                     command->usage ?: "");
}

bool cli_parse(struct cli *cli, int argc, char **argv, struct error *err)
{
    cli->arguments = g_new0(char *, argc);
    cli->given =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    if (!parse_options(cli, argc, argv, err))
        return false;
    while (!cli->command->takes_flags && optind < argc)
        cli->arguments[cli->argument_count++] = argv[optind++];
    cli->flags = argv + optind;
    cli->json = cli_flag(cli, "json");
    cli->connection.socket = cli_value(cli, "socket");
    return cli_flag(cli, "help") || check_argument_count(cli, err);
}

void cli_clear(struct cli *cli)
{
    g_free(cli->arguments);
    g_hash_table_unref(cli->given);
}

bool cli_flag(const struct cli *cli, const char *name)
{
    return g_hash_table_contains(cli->given, name);
}

const char *const *cli_values(const struct cli *cli, const char *name)
{
    static const char *const none[] = { NULL };
    const GPtrArray *values = g_hash_table_lookup(cli->given, name);
    return values ? (const char *const *)values->pdata : none;
}

const char *cli_value(const struct cli *cli, const char *name)
{
    const GPtrArray *values = g_hash_table_lookup(cli->given, name);
    return values && values->len > 1 ? values->pdata[values->len - 2] : NULL;
}

const char *cli_any_of(const struct cli *cli, const struct cli_option *group)
{
    for (const struct cli_option *option = group; option->name; option++) {
        if (cli_flag(cli, option->name))
            return option->name;
    }
    return NULL;
}

static bool read_number(const struct cli *cli, const char *name, unsigned least, unsigned *value,
                        struct error *err)
{
    const char *text = cli_value(cli, name);
    guint64 number;
    if (!text)
        return true;
    if (!g_ascii_string_to_unsigned(text, 10, least, INT_MAX, &number, NULL))
        return error_set(err, ERR_USAGE, "--%s: '%s' is not a %s number", name, text,
                         least > 0 ? "positive" : "whole");
    *value = (unsigned)number;
    return true;
}

bool cli_count(const struct cli *cli, const char *name, unsigned *count, struct error *err)
{
    return read_number(cli, name, 1, count, err);
}

bool cli_index(const struct cli *cli, const char *name, unsigned *index, struct error *err)
{
    return read_number(cli, name, 0, index, err);
}
