#include "daemon/kernel/cc/build.h"

#include <stdio.h>
#include <sys/wait.h>

#include "daemon/cache/context.h"
#include "daemon/kernel/cc/command.h"
#include "daemon/kernel/cc/source.h"
#include "daemon/kernel/cc/toolchain.h"
#include "daemon/kernel/watch/probe.h"
#include "daemon/kernel/watch/variables.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/io.h"

#define LARGEST_MODULE (PROTOCOL_MAX_REPLY_SIZE / 2)

enum {
    LONGEST_DIAGNOSTICS = 1 << 20,
    EXIT_CANNOT_RUN = 127,
};

static int start_compiler(void *argument)
{
    const struct command *command = argument;
    char **arguments = (char **)command->arguments->pdata;
    execvpe(arguments[0], arguments, (char **)command->environment->pdata);
    dprintf(STDERR_FILENO, "cannot run %s: %m\n", arguments[0]);
    return EXIT_CANNOT_RUN;
}

static bool command_run(struct command *command, struct build *build, int *status,
                        struct error *err)
{
    g_autoptr(Watch) watch =
        watch_new(build->witness, build->context, (char **)command->arguments->pdata);
    watch_exempt(watch, scratch_directory(build->scratch, err));
    if (build->prelude)
        watch_exempt(watch, build->prelude);
    AUTO_CLOSE int probe = probe_add(command->environment);
    struct trace_plan plan = {
        .directory = context_directory(build->context),
        .input = command->input,
        .output = command->messages,
        .start = start_compiler,
        .argument = command,
        .observe = watch_observe,
        .observer = watch,
    };
    if (!trace_run(&plan, status, err))
        return false;
    watch_finish(watch);
    build->text_size = watch_text_size(watch);
    return true;
}

/* Null if the compiler printed nothing. Headers get back the names that the source gave them. */
static char *read_diagnostics(const struct command *command, const struct build *build)
{
    int fd = command->messages;
    off_t size = lseek(fd, 0, SEEK_END);
    if (size <= 0)
        return NULL;
    size_t kept = MIN((size_t)size, LONGEST_DIAGNOSTICS);
    g_autofree char *text = g_malloc(kept);
    ssize_t count = pread(fd, text, kept, 0);
    g_autofree char *valid = g_utf8_make_valid(text, MAX(count, 0));
    GString *diagnostics = g_string_new(valid);
    probe_remove_complaints(diagnostics);
    if (build->text)
        g_string_replace(diagnostics, OWN_DIRECTORY, "", 0);
    if (command->copy_directory)
        g_string_replace(diagnostics, command->copy_directory, command->source_directory, 0);
    if (build->prelude) {
        g_string_replace(diagnostics, build->prelude, "", 0);
        g_string_replace(diagnostics, INPUT_DESCRIPTOR, UNNAMED_TEXT, 0);
    }
    return g_string_free(g_string_append(diagnostics, size > count ? DIAGNOSTICS_CUT_OFF : ""),
                         false);
}

/* A driver outlives a part that is killed, as by a want of memory, and only says so. */
static bool reports_a_killed_part(const char *diagnostics)
{
    return diagnostics && g_regex_match_simple(
                              "^[^\\s:]+: (fatal |internal compiler )?error: .*(signal terminated "
                              "program|terminated with signal|failed due to signal)",
                              diagnostics, G_REGEX_MULTILINE, 0);
}

static bool check_status(const Pb__KernelSpec *spec, int status, const char *diagnostics,
                         struct error *err)
{
    if (status != 0 && reports_a_killed_part(diagnostics))
        return error_set(err, ERR_CRASHED, "a part of %s was ended by a signal",
                         toolchain_name(spec));
    if (WIFSIGNALED(status))
        return error_set(err, ERR_CRASHED, "%s was ended by signal %d (%s)", toolchain_name(spec),
                         WTERMSIG(status), g_strsignal(WTERMSIG(status)));
    return status == 0 || error_set(err, ERR_INPUT, "%s failed with exit status %d",
                                    toolchain_name(spec), WEXITSTATUS(status));
}

static bool read_module(const struct command *command, const struct build *build,
                        Pb__Product *product, struct error *err)
{
    if (g_strcmp0(build->stop, CHECK_ONLY) == 0)
        return true;
    if (access(command->output, F_OK) < 0)
        return error_set(err, ERR_INPUT, "%s succeeded, but wrote no output",
                         toolchain_name(build->spec));
    if (build->header_output)
        return true;
    product->has_module = true;
    product->module.data =
        (uint8_t *)io_read_file(command->output, LARGEST_MODULE, &product->module.len, err);
    return product->module.data;
}

static bool mentions(const Pb__Product *product, const char *text)
{
    return (product->diagnostics && strstr(product->diagnostics, text)) ||
           (product->module.len > 0 &&
            memmem(product->module.data, product->module.len, text, strlen(text)));
}

/* Adds the dependences that show in the product rather than in what the compiler did. */
static void examine_product(const struct command *command, const struct build *build,
                            const Pb__Product *product)
{
    if (product->diagnostics)
        variables_witness_wording(build->witness);
    if (command->names_profile || mentions(product, context_directory(build->context)))
        witness_directory(build->witness);
    if (context_variable(build->context, "CCC_OVERRIDE_OPTIONS"))
        witness_processor(build->witness);

    g_autoptr(GDir) files = g_dir_open(command->directory, 0, NULL);
    for (const char *name; files && (name = g_dir_read_name(files));) {
        if (g_str_has_prefix(name, "module") && !g_str_has_suffix(command->output, name))
            witness_give_up(build->witness,
                            "its flags ask for a second output (%s), which is not returned", name);
    }
    if (!build->text && mentions(product, command->directory))
        witness_give_up(build->witness, "its result names the directory in which it was built");
}

static Pb__Outcome *run_once(struct build *build, struct guesses guesses)
{
    struct error err;
    CLEANUP(command_release) struct command command = { 0 };
    int status;
    if (!command_init(&command, build, guesses, &err) ||
        !command_run(&command, build, &status, &err))
        return outcome_of_error(&err);

    AUTO_MESSAGE Pb__Product *product = message_new(&pb__product__descriptor);
    product->diagnostics = read_diagnostics(&command, build);
    if (!check_status(build->spec, status, product->diagnostics, &err) ||
        !read_module(&command, build, product, &err)) {
        Pb__Failure *failure = failure_from_error(&err);
        failure->diagnostics = TAKE(product->diagnostics);
        return outcome_of_failure(failure);
    }
    if (g_strcmp0(build->stop, EXPAND_ONLY) != 0)
        examine_product(&command, build, product);
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    entry->product = TAKE(product);
    witness_finish(build->witness, entry);
    return outcome_of_entry(entry);
}

Pb__Outcome *build_run(struct build *build)
{
    struct guesses guesses = command_guess(build);
    for (;;) {
        AUTO_MESSAGE Pb__Outcome *outcome = run_once(build, guesses);
        if (!command_correct_guesses(&guesses, outcome_diagnostics(outcome)))
            return TAKE(outcome);
    }
}
