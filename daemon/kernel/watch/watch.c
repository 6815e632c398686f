#include "daemon/kernel/watch/watch.h"

#include "daemon/cache/context.h"
#include "daemon/kernel/common/words.h"
#include "daemon/kernel/watch/paths.h"
#include "daemon/kernel/watch/variables.h"
#include "daemon/kernel/watch/wrappers.h"
#include "shared/io.h"
#include "shared/scope.h"

enum {
    LONGEST_CONFIGURATION = 1 << 16
};

struct process {
    char *program;
    enum role role;
    bool reads_headers;   /* a compiler proper */
    bool keeps_real_path; /* of what it resolves, rather than only compare it */
};

struct watch {
    struct witness *witness;
    const Pb__Context *context;
    char *const *arguments;
    struct wrappers *wrappers;
    GPtrArray *exempt;
    GHashTable *processes; /* by thread */
    char *own_program;
    bool names_directory; /* an option or a variable spells the client's directory */
    size_t programs_started, probes_loaded;
    uint64_t text_size;
};

static void process_free(void *pointer)
{
    struct process *process = pointer;
    g_free(process->program);
    g_free(process);
}

struct watch *watch_new(struct witness *witness, const Pb__Context *context, char *const *arguments)
{
    struct watch *watch = g_new(struct watch, 1);
    *watch = (struct watch){
        .witness = witness,
        .context = context,
        .arguments = arguments,
        .wrappers = wrappers_new(witness, context, arguments),
        .exempt = g_ptr_array_new_with_free_func(g_free),
        .processes = g_hash_table_new_full(NULL, NULL, NULL, process_free),
        .own_program = g_file_read_link("/proc/self/exe", NULL),
    };
    return watch;
}

void watch_free(struct watch *watch)
{
    wrappers_free(watch->wrappers);
    g_ptr_array_unref(watch->exempt);
    g_hash_table_unref(watch->processes);
    g_free(watch->own_program);
    g_free(watch);
}

void watch_exempt(struct watch *watch, const char *directory)
{
    g_ptr_array_add(watch->exempt, g_strdup(directory));
    char *real = realpath(directory, NULL);
    if (real)
        g_ptr_array_add(watch->exempt, real);
}

uint64_t watch_text_size(const struct watch *watch)
{
    return watch->text_size;
}

/* For options that come from a file, and so could be anything. */
static void assume_any_option(struct watch *watch)
{
    witness_processor(watch->witness);
    witness_directory(watch->witness);
}

static bool records_directory(const struct watch *watch, const char *argument)
{
    return g_str_has_prefix(argument, "-g") && strcmp(argument, "-g0") != 0 &&
           !(watch->arguments &&
             g_strv_contains((const char *const *)watch->arguments, FLAG_HIDING_DIRECTORY));
}

static bool is_exempt(const struct watch *watch, const char *path)
{
    for (size_t i = 0; i < watch->exempt->len; i++) {
        if (g_str_has_prefix(path, watch->exempt->pdata[i]))
            return true;
    }
    return false;
}

static bool leads_to_exempt(const struct watch *watch, const char *path)
{
    for (size_t i = 0; i < watch->exempt->len; i++) {
        if (path_is_on_the_way(path, watch->exempt->pdata[i]))
            return true;
    }
    return false;
}

static void note_argument(struct watch *watch, const char *argument)
{
    if (g_str_has_prefix(argument, "-specs=") && is_exempt(watch, strchr(argument, '=') + 1))
        return;
    if (g_str_has_suffix(argument, "=native") || strstr(argument, "=native+"))
        witness_processor(watch->witness);
    else if (STARTS_WITH_ONE_OF(argument, "--coverage", "-fprofile-", "-fcoverage-mapping") ||
             records_directory(watch, argument))
        witness_directory(watch->witness);
    else if (*argument == '@')
        assume_any_option(watch);
    else if (STARTS_WITH_ONE_OF(argument, "-fplugin=", "-fpass-plugin=", "-specs", "--specs"))
        witness_environment(watch->witness);
}

/* Null if the process has gone. */
static char **arguments_of(pid_t thread)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", (int)thread);
    size_t size;
    AUTO_FREE char *line = io_read_file(path, SIZE_MAX, &size, NULL);
    if (!line || size == 0)
        return NULL;
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    for (const char *word = line; word < line + size; word += strlen(word) + 1)
        g_strv_builder_add(words, word);
    return g_strv_builder_end(words);
}

static void note_driver(struct watch *watch, char *const *arguments)
{
    /* clang tells itself the directory's name, whatever the job. */
    if (g_strcmp0(arguments[1], "-cc1") == 0 || g_strcmp0(arguments[1], "-cc1as") == 0)
        return;
    for (char *const *word = arguments + 1; *word; word++)
        watch->names_directory |= g_str_has_suffix(*word, context_directory(watch->context));
}

static void note_program(struct watch *watch, struct process *process, pid_t thread)
{
    g_auto(GStrv) arguments = arguments_of(thread);
    if (!arguments) {
        witness_give_up(watch->witness, "a program that the build ran could not be examined");
        return;
    }
    witness_read(watch->witness, process->program);
    process->role = program_role(process->program);
    g_autofree char *name = program_name(process->program);
    bool is_cc1 = IS_ONE_OF(name, "cc1", "cc1plus");
    process->reads_headers = is_cc1 || IS_ONE_OF(name, "clang", "clang++");

    /* gcc resolves the path of a system header unless it is told not to. */
    process->keeps_real_path = is_cc1 || !role_is_toolchain(process->role);
    if (process->role == ROLE_DRIVER)
        note_driver(watch, arguments);
    for (char **word = arguments + 1; *word; word++)
        note_argument(watch, *word);
    wrappers_note_program(watch->wrappers, process->program, arguments);
}

static const struct process *process_of(struct watch *watch, pid_t thread)
{
    struct process *process = g_hash_table_lookup(watch->processes, GINT_TO_POINTER(thread));
    if (process)
        return process;

    /* The kernel has by now put an interpreter in the place of a script. */
    g_autofree char *link = g_strdup_printf("/proc/%d/exe", (int)thread);
    process = g_new(struct process, 1);
    *process = (struct process){ .program = g_file_read_link(link, NULL), .role = ROLE_TOOL };
    if (!process->program)
        witness_give_up(watch->witness, "a program that the build ran could not be identified");
    else if (g_strcmp0(process->program, watch->own_program) == 0)
        process->reads_headers = true; /* as NVRTC */
    else
        note_program(watch, process, thread);
    g_hash_table_insert(watch->processes, GINT_TO_POINTER(thread), process);
    return process;
}

/* The C library loads the time zone when a program first converts a time, which a compiler does
 * only to expand a time macro. Unlike a search of the text, this is not fooled by comments, unused
 * branches or pasted tokens. */
static bool is_time_zone(const struct watch *watch, const char *path)
{
    if (strcmp(path, "/etc/localtime") == 0 || strstr(path, "/zoneinfo/"))
        return true;
    const char *zone = context_variable(watch->context, "TZ");
    zone = zone && *zone == ':' ? zone + 1 : zone;

    /* The library reads an empty name as this one. */
    return zone && g_str_has_suffix(path, *zone ? zone : "/Universal");
}

/* Helpers look at the few that are named here as they start, and at the probe. */
static bool is_state_of_system(const char *path)
{
    return IS_ONE_OF(path, "/dev/urandom", "/dev/random") ||
           (STARTS_WITH_ONE_OF(path, "/proc/", "/sys/") && !strstr(path, "/fd/") &&
            !IS_ONE_OF(path, "/proc/cpuinfo", "/proc/filesystems", "/proc/mounts",
                       "/proc/self/maps") &&
            !STARTS_WITH_ONE_OF(path, "/sys/fs/selinux", "/sys/kernel/mm/"));
}

/* For a path that says nothing lasting about the result. */
static void note_special_file(struct watch *watch, const struct trace_event *event,
                              const struct process *process)
{
    const char *path = event->path;
    enum role role = process->role;
    if (strcmp(path, "/proc/cpuinfo") == 0)
        witness_processor(watch->witness);
    if (STARTS_WITH_ONE_OF(path, OWN_DIRECTORY, "/proc/self/root/"))
        witness_give_up(watch->witness, "%s means another file to each process", path);
    if (role_is_toolchain(role) || event->action != TRACE_READ)
        return;
    if (g_str_has_suffix(path, "/environ"))
        witness_environment(watch->witness);

    /* An unknown compiler may ask how much memory there is. */
    else if (is_state_of_system(path) && (role != ROLE_UNKNOWN || g_str_has_prefix(path, "/dev/")))
        wrappers_note_volatile_input(watch->wrappers, process->program,
                                     "random numbers or the state of the system");
}

/* Locales only word the diagnostics, for which the variables that choose them stand in. */
static bool is_special_file(const char *path)
{
    return STARTS_WITH_ONE_OF(path, "/proc/", "/sys/", "/dev/fd/", "/dev/std", "/usr/lib/locale/",
                              "/usr/share/locale") ||
           IS_ONE_OF(path, "/dev/null", "/dev/zero", "/dev/tty", "/dev/urandom", "/dev/random");
}

/* Compilers ask about the directory by its name only to learn that name, unless told to. */
static bool is_input(const struct watch *watch, const struct trace_event *event, enum role role)
{
    bool is_routine = strcmp(event->path, context_directory(watch->context)) == 0 &&
                      !(watch->names_directory && role_is_toolchain(role)) &&
                      event->action != TRACE_READ;
    return *event->path && !is_routine && !is_exempt(watch, event->path);
}

static void note_text(struct watch *watch, const char *path, uint64_t size)
{
    /* clang reads a megabyte of this on every run, to learn which CUDA is installed. */
    if (size == 0 || (watch->arguments && g_str_has_suffix(path, "/include/cuda.h")))
        return;
    watch->text_size += size;
}

/* clang takes options from the file. Without quotes or escapes, they are its words. */
static void note_configuration(struct watch *watch, const char *path)
{
    g_autofree char *absolute = context_path(watch->context, path);
    AUTO_FREE char *text = io_read_file(absolute, LONGEST_CONFIGURATION, NULL, NULL);
    if (!text || strpbrk(text, "\"'\\")) {
        assume_any_option(watch);
        return;
    }
    g_auto(GStrv) words = g_strsplit_set(text, " \t\r\n", -1);
    for (char **word = words; *word; word++)
        note_argument(watch, *word + (**word == '$'));
}

static void note_read(struct watch *watch, const char *path, enum role role)
{
    uint64_t size = witness_read(watch->witness, path);
    if (path_is_binary(path))
        return;
    if (role_is_toolchain(role))
        note_text(watch, path, size);

    /* What gcc's specs add shows in the arguments of its parts, but "native" is resolved by then.
     */
    if (size > 0 && g_str_has_suffix(path, "/specs"))
        witness_processor(watch->witness);
    if (size > 0 && g_str_has_suffix(path, ".cfg"))
        note_configuration(watch, path);
}

static void note_clock(struct watch *watch, const struct process *process)
{
    if (role_is_toolchain(process->role))
        witness_give_up(watch->witness, "it uses __DATE__, __TIME__ or __TIMESTAMP__");
    else
        wrappers_note_volatile_input(watch->wrappers, process->program, "the clock");
}

static void note_run(struct watch *watch, const char *path)
{
    witness_run(watch->witness, path);
    watch->programs_started += witness_look(watch->witness, path);

    /* It goes on to name its parts by absolute paths. */
    if (*path != '/' && driver_of(watch->context, path) != DRIVER_OTHER)
        witness_directory(watch->witness);
}

static void note_variable(struct watch *watch, const char *name)
{
    if (!*name) {
        watch->probes_loaded++;
    } else if (variable_can_change_module(name)) {
        const char *value = context_variable(watch->context, name);
        watch->names_directory |= value && strstr(value, context_directory(watch->context));
        witness_variable(watch->witness, name);
        wrappers_note_variable(watch->wrappers, name);
    }
}

static void note_connection(struct watch *watch, const char *path)
{
    bool looks_up_users =
        strstr(path, "/nscd/") || strstr(path, "/userdb/") || strstr(path, "/sss/");
    if (!looks_up_users)
        witness_give_up(watch->witness, "the compiler talks to a server, which cannot be watched");
}

static void note_path(struct watch *watch, const struct trace_event *event,
                      const struct process *process)
{
    const char *path = event->path;
    wrappers_note_path(watch->wrappers, process->program, process->role, event);
    if (process->reads_headers && event->action <= TRACE_READ && !path_is_binary(path))
        witness_identity(watch->witness, path);

    switch (event->action) {
    case TRACE_READ:
        note_read(watch, path, process->role);
        break;
    case TRACE_WRITE:
        if (role_is_toolchain(process->role))
            witness_give_up(watch->witness, "the build also writes %s", path);
        break;
    case TRACE_LINK:
        if (process->keeps_real_path && !leads_to_exempt(watch, path))
            witness_resolve(watch->witness, path);
        else
            witness_link(watch->witness, path);
        break;
    case TRACE_RUN:
        note_run(watch, path);
        break;
    default:
        witness_look(watch->witness, path);
    }
}

static void note_use(struct watch *watch, const struct trace_event *event)
{
    const struct process *process = process_of(watch, event->thread);
    if (!process->program)
        return;

    /* A relative path is about to become an absolute one. */
    if (event->action == TRACE_ENTER || (event->action == TRACE_LOCATE && process->keeps_real_path))
        witness_directory(watch->witness);

    if (event->action == TRACE_RUN) {
        note_path(watch, event, process);
        g_hash_table_remove(watch->processes, GINT_TO_POINTER(event->thread));
    } else if (event->action == TRACE_READ && is_time_zone(watch, event->path)) {
        note_clock(watch, process);
    } else if (is_special_file(event->path)) {
        note_special_file(watch, event, process);
    } else if (is_input(watch, event, process->role)) {
        note_path(watch, event, process);
    }
}

void watch_observe(const struct trace_event *event, void *observer)
{
    struct watch *watch = observer;
    if (event->action == TRACE_BLIND)
        witness_give_up(watch->witness, "%s", event->path);
    else if (event->action == TRACE_CONNECT)
        note_connection(watch, event->path);
    else if (event->action == TRACE_VARIABLE)
        note_variable(watch, event->path);
    else
        note_use(watch, event);
}

void watch_finish(struct watch *watch)
{
    /* One that is linked statically, or whose LD_PRELOAD was changed, asks for variables unseen. */
    if (watch->probes_loaded < watch->programs_started)
        witness_environment(watch->witness);
    wrappers_finish(watch->wrappers);
}
