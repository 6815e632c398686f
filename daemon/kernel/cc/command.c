#include "daemon/kernel/cc/command.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "daemon/cache/context.h"
#include "daemon/kernel/cc/profile.h"
#include "daemon/kernel/cc/source.h"
#include "daemon/kernel/cc/toolchain.h"
#include "daemon/kernel/common/spec.h"
#include "daemon/kernel/common/words.h"
#include "shared/io.h"
#include "shared/scope.h"

void command_release(struct command *command)
{
    g_free(command->directory);
    g_free(command->output);
    g_free(command->copy_directory);
    g_free(command->source_directory);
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

static void add_defaults(struct command *command, const struct build *build, enum driver driver)
{
    add_words(command, WORDS("-fPIC"));

    /* Otherwise gcc resolves every component of every place where a system header might be, which
     * is most of the calls that there are to watch. */
    if (driver == DRIVER_GCC)
        add_words(command, WORDS("-fno-canonical-system-headers"));
    if (driver == DRIVER_GCC && command->flags.allows_prelude)
        add_words(command, WORDS("-pipe"));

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
        return spec_is_c(build->spec) ? "c-header" : "c++-header";
    return spec_is_c(build->spec) ? "c" : "c++";
}

/* The language would apply to later inputs too, but clang objects to a reset that none follows. */
static void add_input(struct command *command, const struct build *build, const char *name)
{
    add_words(command, WORDS("-x", language_name(build), name));
    if (command->guesses.has_more_inputs)
        add_words(command, WORDS("-x", "none"));
}

static void add_file(struct command *command, const struct build *build)
{
    const char *path = build->spec->path;
    g_autofree char *argument = g_strconcat(*path == '-' || *path == '@' ? "./" : "", path, NULL);
    if (spec_is_c(build->spec) ? g_str_has_suffix(path, ".c")
                               : ENDS_WITH_ONE_OF(path, ".cc", ".cpp"))
        add_words(command, WORDS(argument));
    else
        add_input(command, build, argument);
}

/* Text goes in on standard input, so that no scratch path gets into the module. */
static bool add_text(struct command *command, const struct build *build, const char *text,
                     size_t size, struct error *err)
{
    const char *name = build->input_name ? build->input_name : "-";
    add_input(command, build, name);
    return (io_write_all(command->input, text, size) && lseek(command->input, 0, SEEK_SET) == 0) ||
           error_set_errno(err, "cannot pass the source to the compiler");
}

/* These would tell split text from the source. Only a system header may redefine them silently. */
static bool add_refusals(struct command *command, const struct build *build, struct error *err)
{
    static const char macros[] = "#pragma GCC system_header\n" //
        REFUSE_MACRO("__BASE_FILE__", "compiled_split")        //
        REFUSE_MACRO("__TIMESTAMP__", "compiled_split")        //
        REFUSE_MACRO("__INCLUDE_LEVEL__", "compiled_split");
    g_autofree char *header =
        g_strconcat(macros, build->refuses_pop_macro ? "#pragma GCC poison pop_macro\n" : "", NULL);
    g_autofree char *path = g_build_filename(command->directory, "refusals.h", NULL);
    add_words(command, WORDS("-include", path));
    return io_replace_file(path, header, strlen(header), 0600, err);
}

/* The copy has the source's own base name, and the compiler is told to call it by the same path. */
static bool add_copy(struct command *command, const struct build *build, struct error *err)
{
    const char *source = build->spec->path, *slash = strrchr(source, '/');
    g_autofree char *directory = scratch_subdirectory(build->scratch, err);
    if (!directory)
        return false;
    command->copy_directory = g_strconcat(directory, "/", NULL);
    command->source_directory = g_strndup(source, slash ? (size_t)(slash + 1 - source) : 0);
    g_autofree char *path = g_strconcat(command->copy_directory, slash ? slash + 1 : source, NULL);
    g_ptr_array_add(command->arguments, g_strconcat("-ffile-prefix-map=", command->copy_directory,
                                                    "=", command->source_directory, NULL));
    add_input(command, build, path);
    return io_replace_file(path, build->text, strlen(build->text), 0600, err);
}

static bool add_source(struct command *command, const struct build *build, struct error *err)
{
    const Pb__KernelSpec *spec = build->spec;

    /* A header would outlast the file of refusals, and has been preprocessed with it. */
    if (build->text && !build->header_output && !add_refusals(command, build, err))
        return false;
    if (build->text)
        return build->text_is_file
                   ? add_copy(command, build, err)
                   : add_text(command, build, build->text, strlen(build->text), err);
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
    g_auto(GStrv) profile = profile_flags(build->spec, build->context, command->guesses.driver);
    command->names_profile = profile;
    add_words(command, (const char *const *)profile);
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

struct guesses command_guess(const struct build *build)
{
    const Pb__KernelSpec *spec = build->spec;
    return (struct guesses){
        .driver = toolchain_driver(spec, build->context),
        .has_more_inputs =
            !build->stop && (spec->n_objects > 0 || flags_summarize(spec).may_name_input),
    };
}

bool command_correct_guesses(struct guesses *guesses, const char *diagnostics)
{
    if (guesses->driver == DRIVER_OTHER && strstr(diagnostics, PROFILE_EXTENSION))
        guesses->driver = DRIVER_CLANG;
    else if (guesses->has_more_inputs && strstr(diagnostics, "'-x none' after last input"))
        guesses->has_more_inputs = false;
    else
        return false;
    return true;
}

bool command_init(struct command *command, const struct build *build, struct guesses guesses,
                  struct error *err)
{
    const Pb__KernelSpec *spec = build->spec;
    struct flag_summary flags = flags_summarize(spec);
    *command = (struct command){
        .flags = flags,
        .guesses = guesses,
        .links = flags.links && !build->stop,
        .arguments = g_ptr_array_new_with_free_func(g_free),
        .environment = g_ptr_array_new_with_free_func(g_free),
        .input = memfd_create("source", MFD_CLOEXEC),
        .messages = memfd_create("diagnostics", MFD_CLOEXEC),
    };
    if (command->input < 0 || command->messages < 0)
        return error_set_errno(err, "cannot start the compiler");
    g_autofree char *compiler = toolchain_find(spec, build->context, err);
    command->directory = compiler ? scratch_subdirectory(build->scratch, err) : NULL;
    if (!command->directory)
        return false;
    const char *name = command->links ? "module.so" : "module.o";
    command->output = build->header_output ? g_strdup(build->header_output)
                                           : g_build_filename(command->directory, name, NULL);

    add_words(command, WORDS(compiler));
    add_defaults(command, build, guesses.driver);
    if (!add_source(command, build, err) || (!build->stop && !add_objects(command, spec, err)))
        return false;
    add_flags(command, build);
    add_words(command, WORDS("-o", command->output));
    g_ptr_array_add(command->arguments, NULL);
    add_environment(command, build);
    return true;
}
