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
    const char *volatile_input;
    bool ran_driver, ran_unknown, unknown_saw_status;
    bool steer;
};

static GHashTable *path_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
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
    };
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

static void note_driver(struct wrappers *wrappers, char *const *arguments)
{
    if (wrappers->ran_driver || !wrappers->arguments)
        return;
    wrappers->ran_driver = true;
    for (char *const *word = arguments + 1; *word; word++)
        wrappers->steer |= !g_strv_contains((const char *const *)wrappers->arguments, *word) &&
                           !scripts_spell(wrappers->scripts, *word);
}

/* What a helper does only under some options. */
static void note_helper(struct wrappers *wrappers, const char *name, char *const *arguments)
{
    /* It is turned off, and only passes its arguments on; but it searches for its settings. */
    if (strcmp(name, "ccache") == 0)
        witness_environment(wrappers->witness);

    /* With no command to run, it prints them all. */
    char *const *command = arguments + 1;
    while (*command && **command != '-' && strchr(*command, '='))
        command++;
    if (strcmp(name, "env") == 0 && (!*command || **command == '-'))
        witness_environment(wrappers->witness);

    if (strcmp(name, "date") == 0)
        wrappers_note_volatile_input(wrappers, "the clock");
}

void wrappers_note_program(struct wrappers *wrappers, const char *program, char *const *arguments)
{
    g_autofree char *name = program_name(program);
    switch (program_role(program)) {
    case ROLE_DRIVER:
        note_driver(wrappers, arguments);
        break;
    case ROLE_SHELL:
        note_shell(wrappers, name, arguments);
        break;
    case ROLE_HELPER:
        note_helper(wrappers, name, arguments);
        break;
    case ROLE_UNKNOWN:
        witness_environment(wrappers->witness);
        wrappers->ran_unknown = true;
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
    bool is_routine = g_str_has_suffix(program, "/bash") &&
                      (strcmp(event->path, ".") == 0 ||
                       path_is_on_the_way(event->path, context_directory(wrappers->context)));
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
        wrappers->unknown_saw_status = true;

    if (role == ROLE_SHELL && event->action == TRACE_READ)
        read_if_script(wrappers, event->path, program);
}

void wrappers_note_path(struct wrappers *wrappers, const char *program, enum role role,
                        const struct trace_event *event)
{
    if (role_is_toolchain(role)) {
        if (g_hash_table_size(wrappers->inputs) > 0)
            g_hash_table_add(wrappers->tool_inputs, full_path(wrappers, event->path));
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

void wrappers_note_volatile_input(struct wrappers *wrappers, const char *what)
{
    wrappers->volatile_input = what;
}

/* What a wrapper writes or waits for is its own business, unless a tool reads it too. */
static void disregard_own_files(struct wrappers *wrappers)
{
    GHashTableIter paths;
    g_hash_table_iter_init(&paths, wrappers->inputs);
    for (void *path; g_hash_table_iter_next(&paths, &path, NULL);) {
        g_autofree char *full = full_path(wrappers, path);
        if (!g_hash_table_contains(wrappers->tool_inputs, full) &&
            (g_hash_table_contains(wrappers->outputs, full) ||
             witness_sees_change(wrappers->witness, path))) {
            wrappers->volatile_input = "a file that changes as it runs";
            witness_disregard(wrappers->witness, path);

            /* That it added no argument this time proves nothing of the next. */
            if (g_hash_table_contains(wrappers->unknowns_inputs, path))
                witness_give_up(wrappers->witness,
                                "an unknown program consults %s, which changes as it runs",
                                (char *)path);
        }
    }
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
    if (!wrappers->volatile_input)
        wrappers->volatile_input = scripts_volatile_input(wrappers->scripts);
    if (!wrappers->volatile_input && wrappers->unknown_saw_status && wrappers->ran_driver)
        wrappers->volatile_input = "the times of files, which it may compare with the clock";
    disregard_own_files(wrappers);

    /* If no known compiler ran, an unknown program is one. */
    bool is_compiler = wrappers->ran_unknown && !wrappers->ran_driver;
    if (is_compiler && g_hash_table_size(wrappers->outputs) > 0)
        witness_give_up(wrappers->witness, "the build also writes files of its own");
    bool steer = wrappers->steer || !scripts_have_one_command(wrappers->scripts) ||
                 wrote_for_a_tool(wrappers);
    if (!steer && !is_compiler)
        return;

    variables_witness_locale(wrappers->witness);
    if (wrappers->ran_unknown) {
        witness_processor(wrappers->witness);
        witness_host(wrappers->witness);
    }
    if (wrappers->volatile_input && wrappers->arguments)
        witness_give_up(wrappers->witness, "%s consults %s, and alters what the compiler is given",
                        wrappers->arguments[0], wrappers->volatile_input);
}
