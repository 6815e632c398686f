/* What commands share: the connection, input, reports and JSON. */
#include "client/cli/cli.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/terminal.h"
#include "proto/protocol.h"
#include "shared/io.h"

compiled_client *cli_client(struct cli *cli, struct error *err)
{
    if (!cli->client)
        cli->client = compiled_connect(&cli->connection, public_error(err));
    return cli->client;
}

json_t *cli_report(struct cli *cli, Pb__Command command, const char *subject, struct error *err)
{
    compiled_client *client = cli_client(cli, err);
    AUTO_FREE char *text = client ? client_report(client, command, subject, err) : NULL;
    if (!text)
        return NULL;
    json_error_t syntax;
    json_t *report = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, &syntax);
    if (!report)
        error_set(err, ERR_SYSTEM, "the daemon's report is not JSON: %s", syntax.text);
    return report;
}

char *cli_read_input(const char *path, size_t *size, struct error *err)
{
    return strcmp(path, "-") == 0 ? io_read_all(STDIN_FILENO, PROTOCOL_MAX_REQUEST_SIZE, size, err)
                                  : io_read_file(path, PROTOCOL_MAX_REQUEST_SIZE, size, err);
}

bool cli_check_output(const char *path, const char *const *sources, struct error *err)
{
    if (g_strcmp0(path, "-") == 0)
        return error_set(err, ERR_USAGE, "an output needs a file's name, not -");
    struct stat output, source;
    if (!path || stat(path, &output) < 0 || !S_ISREG(output.st_mode))
        return true;
    for (; *sources; sources++) {
        if (stat(*sources, &source) == 0 && source.st_dev == output.st_dev &&
            source.st_ino == output.st_ino)
            return error_set(err, ERR_USAGE, "the output would overwrite the source %s", *sources);
    }
    return true;
}

bool cli_wait(compiled_job *job, struct error *err)
{
    bool succeeded = compiled_job_wait(job, COMPILED_FOREVER, NULL);
    const char *diagnostics = compiled_job_diagnostics(job);
    g_autofree char *plain = diagnostics ? terminal_strip_styles(diagnostics) : NULL;
    if (plain)
        fprintf(stderr, "%s%s", plain, g_str_has_suffix(plain, "\n") ? "" : "\n");
    return succeeded || failure_to_error(client_reply(job)->failure, err);
}

void cli_print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
}

double cli_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

const char *cli_string(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
