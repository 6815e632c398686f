#include "daemon/kernel/watch/wrappers.h"

#include "daemon/cache/context.h"
#include "daemon/kernel/common/words.h"
#include "daemon/kernel/watch/paths.h"
#include "daemon/kernel/watch/scripts.h"
#include "daemon/kernel/watch/variables.h"
#include "shared/io.h"
#include "shared/scope.h"

enum {
    LONGEST_SCRIPT = 1 << 20
};

/* A path that a program with a toolchain's name has used. */
struct use {
    char *program, *path;
    enum trace_action action;
};

struct wrappers {
    struct witness *witness;
    const Pb__Context *context;
    char *const *arguments;
    struct scripts *scripts;
    GHashTable *script_names; /* the last components of those that shells were given */
    GHashTable *read_scripts;
    GHashTable *inputs;          /* paths as the witness knows them */
    GHashTable *unknowns_inputs; /* those of them that an unknown program used */
    GHashTable *tool_inputs;     /* full paths, as are the outputs */
    GHashTable *outputs;
    GArray *tools_uses;
    char *suspect;  /* has a toolchain's name, and has started a program that is no tool */
    char *launcher; /* an unknown program that has started a driver */
    GHashTable *volatile_inputs; /* by the program that consults one */
    GHashTable *status_seers;    /* unknown programs that were told the status of a file */
    bool ran_driver, ran_unknown;
    bool steer;
};

static GHashTable *path_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static void use_clear(void *element)
{
    struct use *use = element;
    g_free(use->program);
    g_free(use->path);
}

struct wrappers *wrappers_new(struct witness *witness, const Pb__Context *context,
                              char *const *arguments)
{
    struct wrappers *wrappers = g_new(struct wrappers, 1);
    *wrappers = (struct wrappers){
        .witness = witness,
        .context = context,
        .arguments = arguments,
        .scripts = scripts_new(witness),
        .script_names = path_set_new(),
        .read_scripts = path_set_new(),
        .inputs = path_set_new(),
        .unknowns_inputs = path_set_new(),
        .tool_inputs = path_set_new(),
        .outputs = path_set_new(),
        .volatile_inputs = path_set_new(),
        .status_seers = path_set_new(),
        .tools_uses = g_array_new(false, false, sizeof(struct use)),
    };
    g_array_set_clear_func(wrappers->tools_uses, use_clear);
    return wrappers;
}

void wrappers_free(struct wrappers *wrappers)
{
    scripts_free(wrappers->scripts);
    g_hash_table_unref(wrappers->script_names);
    g_hash_table_unref(wrappers->read_scripts);
    g_hash_table_unref(wrappers->inputs);
    g_hash_table_unref(wrappers->unknowns_inputs);
    g_hash_table_unref(wrappers->tool_inputs);
    g_hash_table_unref(wrappers->outputs);
    g_array_unref(wrappers->tools_uses);
    g_free(wrappers->suspect);
    g_free(wrappers->launcher);
    g_hash_table_unref(wrappers->volatile_inputs);
    g_hash_table_unref(wrappers->status_seers);
    g_free(wrappers);
}

/* For a file that a shell opens. */
static void read_if_script(struct wrappers *wrappers, const char *path, const char *program)
{
    g_autofree char *name = g_path_get_basename(path), *shell = program_name(program);
    if (!g_hash_table_contains(wrappers->script_names, name) &&
        (!scripts_run_files(wrappers->scripts) || path_is_binary(path)))
        return;
    g_autofree char *absolute = context_path(wrappers->context, path);
    if (!g_file_test(absolute, G_FILE_TEST_IS_REGULAR) ||
        !g_hash_table_add(wrappers->read_scripts, g_strdup(path)))
        return;
    AUTO_FREE char *text = io_read_file(absolute, LONGEST_SCRIPT, NULL, NULL);
    scripts_add(wrappers->scripts, text, shell);
}

/* Recognises `sh [-eux] FILE` and `sh -c TEXT`. The text could also come from a pipe. */
static void note_shell(struct wrappers *wrappers, const char *shell, char *const *arguments)
{
    for (const char *const *name =
             WORDS("SHELLOPTS", "BASHOPTS", "BASH_COMPAT", "POSIXLY_CORRECT", "BASH_ENV");
         *name; name++)
        witness_variable(wrappers->witness, *name);
    if (strcmp(shell, "bash") == 0 && context_variable(wrappers->context, "BASH_ENV"))
        scripts_add(wrappers->scripts, "source \"$BASH_ENV\"", shell);

    char *const *word = arguments + 1;
    while (*word && **word == '-' && (*word)[1 + strspn(*word + 1, "efux-")] == '\0')
        word++;
    if (*word && strcmp(*word, "-c") == 0)
        scripts_add(wrappers->scripts, word[1], shell);
    else if (*word && **word != '-' && **word != '+' &&
             !STARTS_WITH_ONE_OF(*word, "/dev/", "/proc/"))
        g_hash_table_add(wrappers->script_names, g_path_get_basename(*word));
    else
        scripts_add(wrappers->scripts, NULL, shell);
}

static void note_unknown(struct wrappers *wrappers)
{
    witness_environment(wrappers->witness);
    wrappers->ran_unknown = true;
}

/* What has led to another driver is a wrapper in spite of its name, as "my-cc" is. */
static void unmask_suspect(struct wrappers *wrappers)
{
    note_unknown(wrappers);
    wrappers->ran_driver = false;
    for (size_t i = 0; i < wrappers->tools_uses->len; i++) {
        const struct use *use = &g_array_index(wrappers->tools_uses, struct use, i);
        if (strcmp(use->program, wrappers->suspect) == 0)
            wrappers_note_path(wrappers, use->program, ROLE_UNKNOWN,
                               &(struct trace_event){ .action = use->action, .path = use->path });
    }
    g_clear_pointer(&wrappers->suspect, g_free);
}

static void note_driver(struct wrappers *wrappers, const char *program, char *const *arguments)
{
    if (wrappers->suspect && strcmp(wrappers->suspect, program) != 0)
        unmask_suspect(wrappers);
    if (wrappers->ran_driver || !wrappers->arguments)
        return;
    wrappers->ran_driver = true;
    for (char *const *word = arguments + 1; *word; word++)
        wrappers->steer |= !g_strv_contains((const char *const *)wrappers->arguments, *word) &&
                           !scripts_spell(wrappers->scripts, *word);
}

/* What a helper does only under some options. */
static void note_helper(struct wrappers *wrappers, const char *program, char *const *arguments)
{
    g_autofree char *name = program_name(program);

    /* It is turned off, and only passes its arguments on; but it searches for its settings. */
    if (strcmp(name, "ccache") == 0)
        witness_variable(wrappers->witness, "CCACHE_*");

    /* With no command to run, it prints them all. */
    char *const *command = arguments + 1;
    while (*command && **command != '-' && strchr(*command, '='))
        command++;
    if (strcmp(name, "env") == 0 && (!*command || **command == '-'))
        witness_environment(wrappers->witness);

    if (strcmp(name, "date") == 0)
        wrappers_note_volatile_input(wrappers, program, "the clock");
}

void wrappers_note_program(struct wrappers *wrappers, const char *program, char *const *arguments)
{
    g_autofree char *name = program_name(program);
    switch (program_role(program)) {
    case ROLE_DRIVER:
        note_driver(wrappers, program, arguments);
        break;
    case ROLE_SHELL:
        note_shell(wrappers, name, arguments);
        break;
    case ROLE_HELPER:
        note_helper(wrappers, program, arguments);
        break;
    case ROLE_UNKNOWN:
        note_unknown(wrappers);
        break;
    case ROLE_TOOL:
        break;
    }
}

static char *full_path(const struct wrappers *wrappers, const char *path)
{
    return g_canonicalize_filename(path, context_directory(wrappers->context));
}

static bool may_use_status(const struct wrappers *wrappers, const char *program, enum role role,
                           const struct trace_event *event)
{
    /* Whoever has a file open can ask for its status unseen. */
    if (event->action != TRACE_LOOK)
        return role == ROLE_UNKNOWN && event->action == TRACE_READ && !path_is_binary(event->path);

    /* bash looks at its directory, and at each on the way to it, whatever it runs. */
    g_autofree char *full = full_path(wrappers, event->path);
    bool is_routine = g_str_has_suffix(program, "/bash") &&
                      path_is_on_the_way(full, context_directory(wrappers->context));
    if (role == ROLE_SHELL)
        return scripts_see_status(wrappers->scripts) && !is_routine;

    /* These two may compare or keep times. */
    return role == ROLE_UNKNOWN || ENDS_WITH_ONE_OF(program, "/cp", "/mv");
}

static void note_input(struct wrappers *wrappers, const char *program, enum role role,
                       const struct trace_event *event)
{
    g_hash_table_add(wrappers->inputs, g_strdup(event->path));
    if (role == ROLE_UNKNOWN)
        g_hash_table_add(wrappers->unknowns_inputs, g_strdup(event->path));
    if (may_use_status(wrappers, program, role, event))
        witness_status(wrappers->witness, event->path);
    if (role == ROLE_UNKNOWN && event->action == TRACE_LOOK &&
        witness_look(wrappers->witness, event->path))
        g_hash_table_add(wrappers->status_seers, g_strdup(program));
    if (role == ROLE_UNKNOWN && event->action == TRACE_RUN && !wrappers->launcher &&
        program_role(event->path) == ROLE_DRIVER)
        wrappers->launcher = g_strdup(program);

    if (role == ROLE_SHELL && event->action == TRACE_READ)
        read_if_script(wrappers, event->path, program);
}

static void note_tools_use(struct wrappers *wrappers, const char *program,
                           const struct trace_event *event)
{
    struct use use = { g_strdup(program), g_strdup(event->path), event->action };
    g_array_append_val(wrappers->tools_uses, use);
    if (g_hash_table_size(wrappers->inputs) > 0)
        g_hash_table_add(wrappers->tool_inputs, full_path(wrappers, event->path));
    if (event->action != TRACE_RUN || program_role(event->path) == ROLE_TOOL || wrappers->suspect)
        return;

    /* The daemon starts the driver, and link-time optimisation starts it again. */
    if (role_is_toolchain(program_role(program)) && !g_str_has_suffix(program, "lto-wrapper"))
        wrappers->suspect = g_strdup(program);
}

void wrappers_note_path(struct wrappers *wrappers, const char *program, enum role role,
                        const struct trace_event *event)
{
    if (role_is_toolchain(role)) {
        note_tools_use(wrappers, program, event);
    } else if (event->action == TRACE_WRITE) {
        g_hash_table_add(wrappers->outputs, full_path(wrappers, event->path));
    } else {
        note_input(wrappers, program, role, event);
    }
}

void wrappers_note_variable(struct wrappers *wrappers, const char *name)
{
    wrappers->steer |= scripts_vary(wrappers->scripts, name);
}

void wrappers_note_volatile_input(struct wrappers *wrappers, const char *program, const char *what)
{
    g_hash_table_insert(wrappers->volatile_inputs, g_strdup(program), (void *)what);
}

/* What the wrappers have consulted that differs on every run. */
struct volatility {
    const char *input;        /* any one of them, or null */
    bool reaches_scripts;     /* so that a script may have chosen by it */
    const char *unknown_file; /* that changed, and that an unknown program used */
};

/* What a wrapper writes or waits for is its own business, unless a tool reads it too. */
static void disregard_own_files(struct wrappers *wrappers, struct volatility *volatility)
{
    GHashTableIter paths;
    g_hash_table_iter_init(&paths, wrappers->inputs);
    for (void *path; g_hash_table_iter_next(&paths, &path, NULL);) {
        g_autofree char *full = full_path(wrappers, path);
        if (g_hash_table_contains(wrappers->tool_inputs, full) ||
            !(g_hash_table_contains(wrappers->outputs, full) ||
              witness_sees_change(wrappers->witness, path)))
            continue;
        witness_disregard(wrappers->witness, path);
        volatility->input = volatility->input ?: "a file that changes as it runs";
        volatility->reaches_scripts = true;
        if (g_hash_table_contains(wrappers->unknowns_inputs, path))
            volatility->unknown_file = path;
    }
}

/* A script has made its choices before the program that starts the driver consults anything. */
static struct volatility find_volatility(struct wrappers *wrappers)
{
    GHashTableIter each;
    void *program, *input;
    g_hash_table_iter_init(&each, wrappers->status_seers);
    while (wrappers->ran_driver && g_hash_table_iter_next(&each, &program, NULL)) {
        if (!g_hash_table_contains(wrappers->volatile_inputs, program))
            wrappers_note_volatile_input(wrappers, program,
                                         "the times of files, which it may compare with the clock");
    }

    struct volatility volatility = { scripts_volatile_input(wrappers->scripts),
                                     scripts_use_volatile_input(wrappers->scripts), NULL };
    g_hash_table_iter_init(&each, wrappers->volatile_inputs);
    while (g_hash_table_iter_next(&each, &program, &input)) {
        volatility.input = input;
        volatility.reaches_scripts |=
            g_strcmp0(program, wrappers->launcher) != 0 && !g_str_has_suffix(program, "/date");
    }
    disregard_own_files(wrappers, &volatility);
    return volatility;
}

static bool wrote_for_a_tool(const struct wrappers *wrappers)
{
    GHashTableIter paths;
    g_hash_table_iter_init(&paths, wrappers->outputs);
    for (void *path; g_hash_table_iter_next(&paths, &path, NULL);) {
        if (g_hash_table_contains(wrappers->tool_inputs, path))
            return true;
    }
    return false;
}

void wrappers_finish(struct wrappers *wrappers)
{
    struct volatility volatility = find_volatility(wrappers);

    /* If no known compiler ran, an unknown program is one. */
    bool is_compiler = wrappers->ran_unknown && !wrappers->ran_driver;
    if (is_compiler && g_hash_table_size(wrappers->outputs) > 0)
        witness_give_up(wrappers->witness, "the build also writes files of its own");

    bool has_steered = is_compiler || wrappers->steer || wrote_for_a_tool(wrappers);
    bool may_steer = has_steered || !scripts_have_one_command(wrappers->scripts);
    if (may_steer)
        variables_witness_locale(wrappers->witness);
    if (may_steer && wrappers->ran_unknown) {
        witness_processor(wrappers->witness);
        witness_host(wrappers->witness);
    }
    if (volatility.input && wrappers->arguments &&
        (has_steered || (may_steer && volatility.reaches_scripts)))
        witness_give_up(wrappers->witness, "%s consults %s, and alters what the compiler is given",
                        wrappers->arguments[0], volatility.input);

    /* That it added no argument this time proves nothing of the next. */
    if (volatility.unknown_file)
        witness_give_up(wrappers->witness,
                        "an unknown program consults %s, which changes as it runs",
                        volatility.unknown_file);
}
