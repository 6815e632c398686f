#include "daemon/kernel/cc/build.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "daemon/cache/context.h"
#include "daemon/kernel/cc/flags.h"
#include "daemon/kernel/cc/source.h"
#include "daemon/kernel/common/spec.h"
#include "daemon/kernel/common/words.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/io.h"

#define LARGEST_MODULE (PROTOCOL_MAX_REPLY_SIZE / 2)

enum {
    LONGEST_DIAGNOSTICS = 1 << 20,
    EXIT_CANNOT_RUN = 127,
};

/* What gcc, clang, binutils and the dynamic loader read, and which can change a module. */
static const char *const steering_variables[] = {
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "GCC_ROOT",
    "BINUTILS_ROOT",
    "GCC_COMPARE_DEBUG",
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
    "CC_PRINT_OPTIONS",
    "CC_PRINT_HEADERS",
    "CC_LOG_DIAGNOSTICS",
    "RC_DEBUG_OPTIONS",
    "SDKROOT",
    "GNUTARGET",
    "LDEMULATION",
    "LD_RUN_PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LD_AUDIT",
};

/* These change only the wording of diagnostics, so they matter only where there are some. */
static const char *const wording_variables[] = {
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LC_MESSAGES",
    "GCC_COLORS",
    "GCC_URLS",
    "TERM_URLS",
    "COLLECT_NO_DEMANGLE",
    "GCC_EXTRA_DIAGNOSTIC_OUTPUT",
};

static const char *const place_macros[] = { PLACE_MACROS, NULL };

static bool is_c(const Pb__KernelSpec *spec)
{
    return spec->language == PB__KERNEL_SPEC__LANGUAGE__C;
}

static const char *compiler_name(const Pb__KernelSpec *spec)
{
    if (spec->compiler && *spec->compiler)
        return spec->compiler;
    return is_c(spec) ? "cc" : "c++";
}

static char *find_compiler(const Pb__KernelSpec *spec, const Pb__Context *context,
                           struct error *err)
{
    const char *name = compiler_name(spec);
    char *path = context_find_command(context, name);
    if (!path && strchr(name, '/'))
        error_set(err, ERR_INPUT, "the compiler %s is missing or not executable", name);
    else if (!path)
        error_set(err, ERR_INPUT, "no compiler named %s is on PATH; install it or name another",
                  name);
    return path;
}

enum driver build_driver(const Pb__KernelSpec *spec, const Pb__Context *context)
{
    g_autofree char *compiler = find_compiler(spec, context, NULL);
    return compiler ? driver_of(context, compiler) : DRIVER_OTHER;
}

bool build_add_toolchain(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                         struct error *err)
{
    g_autofree char *compiler = find_compiler(spec, context, err);
    if (!compiler)
        return false;
    key_add_string(key, "language", is_c(spec) ? "C" : "C++");
    key_add_string(key, "compiler", compiler);
    for (size_t i = 0; i < COUNT_OF(steering_variables); i++) {
        const char *value = context_variable(context, steering_variables[i]);
        if (!value)
            continue;
        g_autofree char *name = g_strconcat("variable ", steering_variables[i], NULL);
        key_add_string(key, name, value);
    }
    return true;
}

void text_append_line_marker(GString *text, const char *name)
{
    g_autofree char *escaped = g_strescape(name ? name : UNNAMED_TEXT, NULL);
    g_string_append_printf(text, "#line 1 \"%s\"\n", escaped);
}

char *scratch_subdirectory(struct scratch *scratch, struct error *err)
{
    const char *parent = scratch_directory(scratch, err);
    if (!parent)
        return NULL;
    g_autofree char *path = g_build_filename(parent, "XXXXXX", NULL);
    if (!mkdtemp(path)) {
        error_set_errno(err, "cannot make a directory in %s", parent);
        return NULL;
    }
    return TAKE(path);
}

/* A run's files are in `directory`. Those whose names start with "module" are outputs. */
struct command {
    struct flag_summary flags;
    bool links;
    bool may_skip_collect2, skips_collect2, reached_linker;
    char *directory;
    char *output;
    GPtrArray *arguments;
    GPtrArray *environment;
    int input, messages;
};

static void command_release(struct command *command)
{
    g_free(command->directory);
    g_free(command->output);
    g_ptr_array_unref(command->arguments);
    g_ptr_array_unref(command->environment);
    release_fd(&command->input);
    release_fd(&command->messages);
}

static void add_words(struct command *command, const char *const *words)
{
    for (; words && *words; words++)
        g_ptr_array_add(command->arguments, g_strdup(*words));
}

/* On ELF, collect2 only searches for tools and starts ld, which takes a tenth of a small build. gcc
 * runs ld itself where there is no collect2, or where its specs say so. */
static void skip_collect2(struct command *command, const struct build *build)
{
    static const char specs[] = "*linker:\nld\n\n";
    const struct flag_summary *flags = &command->flags;
    if (!command->links || build->text || !flags->allows_prelude || flags->steers_linker ||
        context_variable(build->context, "COMPILER_PATH") ||
        context_variable(build->context, "GCC_EXEC_PREFIX"))
        return;
    g_autofree char *path = g_build_filename(command->directory, "linker", NULL);
    AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    command->skips_collect2 = io_write_all(file, specs, strlen(specs));
    if (command->skips_collect2)
        g_ptr_array_add(command->arguments, g_strconcat("-specs=", path, NULL));
}

static void add_defaults(struct command *command, const struct build *build, const char *compiler)
{
    add_words(command, WORDS(compiler, "-fPIC"));
    enum driver driver = driver_of(build->context, compiler);

    /* Otherwise gcc resolves every component of every place where a system header might be, which
     * is most of the calls that there are to watch. */
    if (driver == DRIVER_GCC)
        add_words(command, WORDS("-fno-canonical-system-headers"));
    if (driver == DRIVER_GCC && command->flags.allows_prelude)
        add_words(command, WORDS("-pipe"));
    if (driver == DRIVER_GCC && command->may_skip_collect2)
        skip_collect2(command, build);

    /* Evidence compares contents; clang would refuse a header that was merely touched. */
    if (driver == DRIVER_CLANG && build->header_output)
        add_words(command, WORDS("-Xclang", "-fno-pch-timestamp"));
    if (command->links)
        add_words(command, WORDS("-shared"));
    if (build->text)
        add_words(command, WORDS("-ffile-prefix-map=" OWN_DIRECTORY "="));
    if (build->prelude) {
        add_words(command, WORDS("-include"));
        g_ptr_array_add(command->arguments, g_build_filename(build->prelude, PRELUDE_HEADER, NULL));
    }
}

static const char *language_name(const struct build *build)
{
    if (build->header_output)
        return is_c(build->spec) ? "c-header" : "c++-header";
    return is_c(build->spec) ? "c" : "c++";
}

static void add_file(struct command *command, const struct build *build)
{
    const char *path = build->spec->path;
    g_autofree char *argument = g_strconcat(*path == '-' || *path == '@' ? "./" : "", path, NULL);
    if (is_c(build->spec) ? g_str_has_suffix(path, ".c") : ENDS_WITH_ONE_OF(path, ".cc", ".cpp"))
        add_words(command, WORDS(argument));
    else
        add_words(command, WORDS("-x", language_name(build), argument, "-x", "none"));
}

/* Text goes in on standard input, so that no scratch path gets into the module. */
static bool add_text(struct command *command, const struct build *build, const char *text,
                     size_t size, struct error *err)
{
    const char *name = build->input_name ? build->input_name : "-";
    add_words(command, WORDS("-x", language_name(build), name, "-x", "none"));
    return (io_write_all(command->input, text, size) && lseek(command->input, 0, SEEK_SET) == 0) ||
           error_set_errno(err, "cannot pass the source to the compiler");
}

static bool add_source(struct command *command, const struct build *build, struct error *err)
{
    const Pb__KernelSpec *spec = build->spec;
    if (build->text)
        return add_text(command, build, build->text, strlen(build->text), err);
    if (spec->has_source) {
        g_autoptr(GString) source = spec_load_source(spec, build->context, build->witness, err);
        g_autoptr(GString) text = g_string_new(NULL);
        if (spec->path)
            text_append_line_marker(text, spec->path);
        g_string_append_len(text, source->str, (gssize)source->len);
        return add_text(command, build, text->str, text->len, err);
    }
    if (spec->path)
        add_file(command, build);
    return true;
}

static bool add_objects(struct command *command, const Pb__KernelSpec *spec, struct error *err)
{
    for (size_t i = 0; i < spec->n_objects; i++) {
        char *path = g_strdup_printf("%s/%zu.o", command->directory, i);
        g_ptr_array_add(command->arguments, path);
        if (!io_replace_file(path, spec->objects[i].data, spec->objects[i].len, 0600, err))
            return false;
    }
    return true;
}

static void add_flags(struct command *command, const struct build *build)
{
    g_autoptr(GPtrArray) compiling = build->stop ? flags_for_compiling(build->spec) : NULL;
    for (size_t i = 0; i < (compiling ? compiling->len : build->spec->n_flags); i++)
        add_words(command, WORDS(compiling ? compiling->pdata[i] : build->spec->flags[i]));
    add_words(command, build->extra_flags);
    add_words(command, WORDS(build->stop));
}

static void add_variable(struct command *command, const char *name, const char *value)
{
    g_ptr_array_add(command->environment, g_strconcat(name, "=", value, NULL));
}

/* Fewer page faults, and no search for translations into English, win back most of what watching
 * costs. */
static void add_economies(struct command *command, const Pb__Context *context)
{
    if (!context_variable(context, "GLIBC_TUNABLES"))
        add_variable(command, "GLIBC_TUNABLES",
                     "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x800000");
    const char *locale = context_variable(context, "LANG");
    if (locale && STARTS_WITH_ONE_OF(locale, "C.", "en_US") &&
        !context_variable(context, "LC_MESSAGES") && !context_variable(context, "LANGUAGE"))
        add_variable(command, "LC_MESSAGES", "C");
}

static void add_environment(struct command *command, const struct build *build)
{
    const Pb__Context *context = build->context;
    for (size_t i = 0; context && i < context->n_environment; i++) {
        const char *assignment = context->environment[i];
        if (!STARTS_WITH_ONE_OF(assignment, "PATH=", "PWD=", "TMPDIR=", "CCACHE_DISABLE=") &&
            strcmp(assignment, "TZ=:") != 0)
            g_ptr_array_add(command->environment, g_strdup(assignment));
    }
    add_variable(command, "PATH", context_search_path(context));
    add_variable(command, "PWD",
                 command->flags.hides_directory ? ANONYMOUS_DIRECTORY : context_directory(context));
    add_variable(command, "TMPDIR", command->directory);

    /* Both mean UTC, but only this makes a time macro open a file, which shows that it is used. */
    if (g_strcmp0(context_variable(context, "TZ"), ":") == 0)
        add_variable(command, "TZ", "");

    /* Where cc is ccache, a hit of its own would hide the files that the compiler looks for. */
    add_variable(command, "CCACHE_DISABLE", "1");
    add_economies(command, context);
    g_ptr_array_add(command->environment, NULL);
}

static bool command_prepare(struct command *command, const struct build *build, struct error *err)
{
    const Pb__KernelSpec *spec = build->spec;
    if (command->input < 0 || command->messages < 0)
        return error_set_errno(err, "cannot start the compiler");
    g_autofree char *compiler = find_compiler(spec, build->context, err);
    command->directory = compiler ? scratch_subdirectory(build->scratch, err) : NULL;
    if (!command->directory)
        return false;
    const char *name = command->links ? "module.so" : "module.o";
    command->output = build->header_output ? g_strdup(build->header_output)
                                           : g_build_filename(command->directory, name, NULL);

    add_defaults(command, build, compiler);
    if (!add_source(command, build, err) || (!build->stop && !add_objects(command, spec, err)))
        return false;
    add_flags(command, build);
    add_words(command, WORDS("-o", command->output));
    g_ptr_array_add(command->arguments, NULL);
    add_environment(command, build);
    return true;
}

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
    if (build->text)
        watch_seek(watch, place_macros);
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
    command->reached_linker = watch_reached_linker(watch);
    build->text_size = watch_text_size(watch);
    return !watch_found(watch) ||
           error_set(err, ERR_INPUT, "a header uses %s, so its source must be built whole",
                     watch_found(watch));
}

/* Null if the compiler printed nothing. Headers get back the names that the source gave them. */
static char *read_diagnostics(int fd, const struct build *build)
{
    off_t size = lseek(fd, 0, SEEK_END);
    if (size <= 0)
        return NULL;
    size_t kept = MIN((size_t)size, LONGEST_DIAGNOSTICS);
    g_autofree char *text = g_malloc(kept);
    ssize_t count = pread(fd, text, kept, 0);
    g_autofree char *valid = g_utf8_make_valid(text, MAX(count, 0));
    GString *diagnostics = g_string_new(valid);
    if (build->text)
        g_string_replace(diagnostics, OWN_DIRECTORY, "", 0);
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
                         compiler_name(spec));
    if (WIFSIGNALED(status))
        return error_set(err, ERR_CRASHED, "%s was ended by signal %d (%s)", compiler_name(spec),
                         WTERMSIG(status), g_strsignal(WTERMSIG(status)));
    return status == 0 || error_set(err, ERR_INPUT, "%s failed with exit status %d",
                                    compiler_name(spec), WEXITSTATUS(status));
}

static bool read_module(const struct command *command, const struct build *build,
                        Pb__Product *product, struct error *err)
{
    if (g_strcmp0(build->stop, CHECK_ONLY) == 0)
        return true;
    if (access(command->output, F_OK) < 0)
        return error_set(err, ERR_INPUT, "%s succeeded, but wrote no output",
                         compiler_name(build->spec));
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
    for (size_t i = 0; product->diagnostics && i < COUNT_OF(wording_variables); i++)
        witness_variable(build->witness, wording_variables[i]);
    if (mentions(product, context_directory(build->context)))
        witness_directory(build->witness);
    if (context_variable(build->context, "CCC_OVERRIDE_OPTIONS"))
        witness_processor(build->witness);

    g_autoptr(GDir) files = g_dir_open(command->directory, 0, NULL);
    for (const char *name; files && (name = g_dir_read_name(files));) {
        if (g_str_has_prefix(name, "module") && !g_str_has_suffix(command->output, name))
            witness_give_up(build->witness,
                            "its flags ask for a second output (%s), which is not returned", name);
    }
}

/* Null if the link failed without collect2, which would have had its say. */
static Pb__Outcome *run_once(struct build *build, bool may_skip_collect2)
{
    struct error err;
    struct flag_summary flags = flags_summarize(build->spec);
    CLEANUP(command_release)
    struct command command = {
        .flags = flags,
        .may_skip_collect2 = may_skip_collect2,
        .links = flags.links && !build->stop,
        .arguments = g_ptr_array_new_with_free_func(g_free),
        .environment = g_ptr_array_new_with_free_func(g_free),
        .input = memfd_create("source", MFD_CLOEXEC),
        .messages = memfd_create("diagnostics", MFD_CLOEXEC),
    };
    int status;
    if (!command_prepare(&command, build, &err) || !command_run(&command, build, &status, &err))
        return outcome_of_error(&err);
    if (status != 0 && command.skips_collect2 && command.reached_linker)
        return NULL;

    AUTO_MESSAGE Pb__Product *product = message_new(&pb__product__descriptor);
    product->diagnostics = read_diagnostics(command.messages, build);
    if (!check_status(build->spec, status, product->diagnostics, &err) ||
        !read_module(&command, build, product, &err)) {
        Pb__Failure *failure = failure_from_error(&err);
        failure->diagnostics = TAKE(product->diagnostics);
        return outcome_of_failure(failure);
    }
    examine_product(&command, build, product);
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    entry->product = TAKE(product);
    witness_finish(build->witness, entry);
    return outcome_of_entry(entry);
}

Pb__Outcome *build_run(struct build *build)
{
    Pb__Outcome *outcome = run_once(build, true);
    return outcome ? outcome : run_once(build, false);
}
