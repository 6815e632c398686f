#include "daemon/kernel/watch/watch.h"

#include <elf.h>
#include <fcntl.h>

#include "daemon/cache/context.h"
#include "daemon/kernel/common/words.h"
#include "daemon/kernel/watch/variables.h"
#include "shared/io.h"
#include "shared/scope.h"

enum {
    LONGEST_SCRIPT = 1 << 20
};

enum role {
    ROLE_UNKNOWN,
    ROLE_TOOL,
    ROLE_SHELL,
    ROLE_HELPER
};

struct watch {
    struct witness *witness;
    const Pb__Context *context;
    char *const *arguments;
    GPtrArray *exempt;
    GHashTable *roles;       /* thread -> enum role */
    GHashTable *tool_inputs; /* full paths, as are the outputs */
    GHashTable *wrapper_outputs;
    GHashTable *wrapper_inputs; /* paths as the witness knows them */
    char *own_program;
    char *driver;
    bool links_with_lto;
    GString *scripts;
    bool arguments_computed; /* the driver got one that neither the job nor a script spells out */
    const char *whim;        /* what a wrapper consulted that differs on every run */
    bool ran_stranger;
    bool reached_linker;
    uint64_t text_size;
};

static GHashTable *path_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

struct watch *watch_new(struct witness *witness, const Pb__Context *context, char *const *arguments)
{
    struct watch *watch = g_new(struct watch, 1);
    *watch = (struct watch){
        .witness = witness,
        .context = context,
        .arguments = arguments,
        .exempt = g_ptr_array_new_with_free_func(g_free),
        .roles = g_hash_table_new(NULL, NULL),
        .tool_inputs = path_set_new(),
        .wrapper_inputs = path_set_new(),
        .wrapper_outputs = path_set_new(),
        .scripts = g_string_new(NULL),
        .own_program = g_file_read_link("/proc/self/exe", NULL),
    };
    return watch;
}

void watch_free(struct watch *watch)
{
    g_ptr_array_unref(watch->exempt);
    g_hash_table_unref(watch->roles);
    g_hash_table_unref(watch->tool_inputs);
    g_hash_table_unref(watch->wrapper_inputs);
    g_hash_table_unref(watch->wrapper_outputs);
    g_string_free(watch->scripts, true);
    g_free(watch->own_program);
    g_free(watch->driver);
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

bool watch_reached_linker(const struct watch *watch)
{
    return watch->reached_linker;
}

/* "gcc" for /usr/bin/x86_64-linux-gnu-gcc-12. */
static char *tool_name(const char *program)
{
    g_autofree char *name = g_path_get_basename(program);
    char *dash = strrchr(name, '-');
    if (dash && g_ascii_isdigit(dash[1])) {
        *dash = '\0';
        dash = strrchr(name, '-');
    }
    return g_strdup(dash && !g_str_has_suffix(name, "lto-wrapper") ? dash + 1 : name);
}

enum driver driver_of(const Pb__Context *context, const char *program)
{
    g_autofree char *path = context_path(context, program);
    AUTO_FREE char *real = realpath(path, NULL);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    char magic[SELFMAG];
    if (!real || !io_read_exactly(fd, magic, sizeof magic) || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return DRIVER_OTHER;
    g_autofree char *name = tool_name(real);
    if (IS_ONE_OF(name, "gcc", "g++"))
        return DRIVER_GCC;
    return IS_ONE_OF(name, "clang", "clang++") ? DRIVER_CLANG : DRIVER_OTHER;
}

static enum role role_of_program(struct watch *watch, const char *program)
{
    g_autofree char *name = tool_name(program);
    if (IS_ONE_OF(name, "gcc", "g++", "cc", "c++", "clang", "clang++")) {
        /* A driver that starts another was a wrapper in spite of its name. */
        if (watch->driver && strcmp(watch->driver, program) != 0 && !watch->links_with_lto)
            witness_environment(watch->witness);
        if (!watch->driver)
            watch->driver = g_strdup(program);
        return ROLE_TOOL;
    }
    watch->links_with_lto |= strcmp(name, "lto-wrapper") == 0;
    if (IS_ONE_OF(name, "cc1", "cc1plus", "as", "collect2", "ld", "ld.bfd", "ld.gold", "ld.lld",
                  "lld", "mold", "gold", "lto-wrapper", "lto1", "objcopy", "nm", "strip"))
        return ROLE_TOOL;
    if (IS_ONE_OF(name, "sh", "dash", "bash", "ash"))
        return ROLE_SHELL;
    if (!IS_ONE_OF(name, "basename", "cat", "cp", "cut", "date", "dirname", "echo", "env", "expr",
                   "flock", "grep", "head", "mkdir", "mktemp", "mv", "nice", "printf", "readlink",
                   "realpath", "rm", "sed", "seq", "sleep", "tail", "tee", "test", "timeout",
                   "touch", "tr", "true", "wc")) {
        witness_environment(watch->witness);
        watch->ran_stranger = true;
    }
    return ROLE_HELPER;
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

static bool is_computed(const struct watch *watch, const char *argument)
{
    return watch->arguments && !g_strv_contains((const char *const *)watch->arguments, argument) &&
           !strstr(watch->scripts->str, argument);
}

static void note_arguments(struct watch *watch, pid_t thread, bool is_driver)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", (int)thread);
    size_t size;
    AUTO_FREE char *line = io_read_file(path, SIZE_MAX, &size, NULL);
    if (!line) {
        witness_give_up(watch->witness, "a program that the build ran could not be examined");
        return;
    }
    for (const char *word = line + strlen(line) + 1; word < line + size; word += strlen(word) + 1) {
        note_argument(watch, word);
        watch->arguments_computed |= is_driver && is_computed(watch, word);
    }
}

/* Asks the kernel, which has by now put an interpreter in the place of a script. */
static char *program_of(pid_t thread)
{
    g_autofree char *link = g_strdup_printf("/proc/%d/exe", (int)thread);
    return g_file_read_link(link, NULL);
}

static enum role role_of_thread(struct watch *watch, pid_t thread)
{
    enum role role = GPOINTER_TO_INT(g_hash_table_lookup(watch->roles, GINT_TO_POINTER(thread)));
    if (role != ROLE_UNKNOWN)
        return role;

    g_autofree char *program = program_of(thread);
    if (!program) {
        witness_give_up(watch->witness, "a program that the build ran could not be identified");
        role = ROLE_TOOL;
    } else if (g_strcmp0(program, watch->own_program) == 0) {
        role = ROLE_TOOL;
    } else {
        witness_read(watch->witness, program);
        bool had_driver = watch->driver;
        role = role_of_program(watch, program);
        note_arguments(watch, thread, !had_driver && watch->driver);
    }
    g_hash_table_insert(watch->roles, GINT_TO_POINTER(thread), GINT_TO_POINTER(role));
    return role;
}

static void note_script_word(struct watch *watch, const char *word)
{
    if (IS_ONE_OF(word, "eval", "printenv"))
        witness_environment(watch->witness);
    else if (IS_ONE_OF(word, "pwd", "PWD"))
        witness_directory(watch->witness);
    else if (IS_ONE_OF(word, "RANDOM", "SRANDOM", "EPOCHSECONDS", "EPOCHREALTIME", "PPID"))
        watch->whim = "a value that differs on every run";
    else if (*word && !g_ascii_isdigit(*word) && strcmp(word, "_") != 0)
        witness_variable(watch->witness, word);
}

/* Any word of a script may be the name of a variable. */
static void note_script(struct watch *watch, const char *path)
{
    g_autofree char *absolute = context_path(watch->context, path);
    if (!g_file_test(absolute, G_FILE_TEST_IS_REGULAR))
        return;
    AUTO_FREE char *text = io_read_file(absolute, LONGEST_SCRIPT, NULL, NULL);
    if (!text || strstr(text, "${!")) {
        witness_environment(watch->witness);
        return;
    }
    g_string_append(watch->scripts, text);
    if (strstr(text, "$$"))
        watch->whim = "its process number";
    if (strchr(text, '~'))
        witness_variable(watch->witness, "HOME");
    witness_variable(watch->witness, "BASH_ENV");

    g_strcanon(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_", ' ');
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    for (char **word = words; *word; word++)
        note_script_word(watch, *word);
}

static bool is_binary(const char *path)
{
    return ENDS_WITH_ONE_OF(path, ".so", ".a", ".o", ".cache") || strstr(path, ".so.");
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

/* Returns false for a path that says nothing lasting about the result. */
static bool is_input(struct watch *watch, const char *path, enum role role)
{
    if (!*path || strcmp(path, context_directory(watch->context)) == 0 || is_exempt(watch, path))
        return false;
    if (strcmp(path, "/proc/cpuinfo") == 0)
        witness_processor(watch->witness);
    if (role != ROLE_TOOL && IS_ONE_OF(path, "/dev/urandom", "/dev/random"))
        watch->whim = "random numbers";
    if (STARTS_WITH_ONE_OF(path, OWN_DIRECTORY, "/proc/self/root/"))
        witness_give_up(watch->witness, "%s means another file to each process", path);

    /* Locales only word the diagnostics, for which the variables that choose them stand in. */
    return !STARTS_WITH_ONE_OF(path, "/proc/", "/sys/", "/dev/fd/", "/dev/std", "/usr/lib/locale/",
                               "/usr/share/locale") &&
           !IS_ONE_OF(path, "/dev/null", "/dev/zero", "/dev/tty", "/dev/urandom", "/dev/random");
}

static void note_text(struct watch *watch, const char *path, uint64_t size)
{
    /* clang reads a megabyte of this on every run, to learn which CUDA is installed. */
    if (size == 0 || (watch->arguments && g_str_has_suffix(path, "/include/cuda.h")))
        return;
    watch->text_size += size;
}

static void note_read(struct watch *watch, const char *path, enum role role)
{
    if (is_time_zone(watch, path)) {
        if (role == ROLE_TOOL)
            witness_give_up(watch->witness, "it uses __DATE__, __TIME__ or __TIMESTAMP__");
        watch->whim = "the clock";
        return;
    }
    uint64_t size = witness_read(watch->witness, path);
    if (is_binary(path))
        return;
    if (role == ROLE_SHELL)
        note_script(watch, path);
    if (role == ROLE_TOOL)
        note_text(watch, path, size);
    if (size > 0 && ENDS_WITH_ONE_OF(path, "/specs", ".cfg"))
        assume_any_option(watch);
}

static char *full_path(const struct watch *watch, const char *path)
{
    return g_canonicalize_filename(path, context_directory(watch->context));
}

/* What a wrapper writes, such as a log or a count, is its own business until a tool reads it. */
static void note_write(struct watch *watch, const char *path, enum role role)
{
    if (role == ROLE_TOOL)
        witness_give_up(watch->witness, "the build also writes %s", path);
    else
        g_hash_table_add(watch->wrapper_outputs, full_path(watch, path));
}

static void note_connection(struct watch *watch, const char *path)
{
    bool looks_up_users =
        strstr(path, "/nscd/") || strstr(path, "/userdb/") || strstr(path, "/sss/");
    if (!looks_up_users)
        witness_give_up(watch->witness, "the compiler talks to a server, which cannot be watched");
}

/* A wrapper may turn a relative path into an absolute one, as gcc itself does for a system header
 * unless it is told not to. The other tools only compare the paths that they resolve. */
static void note_location(struct watch *watch, pid_t thread)
{
    g_autofree char *program = program_of(thread);
    if (!program || role_of_thread(watch, thread) != ROLE_TOOL ||
        ENDS_WITH_ONE_OF(program, "/cc1", "/cc1plus"))
        witness_directory(watch->witness);
}

static void note_path(struct watch *watch, const struct trace_event *event, enum role role)
{
    if (role != ROLE_TOOL && event->action != TRACE_WRITE)
        g_hash_table_add(watch->wrapper_inputs, g_strdup(event->path));
    if (role == ROLE_TOOL && g_hash_table_size(watch->wrapper_inputs) > 0)
        g_hash_table_add(watch->tool_inputs, full_path(watch, event->path));

    switch (event->action) {
    case TRACE_READ:
        note_read(watch, event->path, role);
        break;
    case TRACE_WRITE:
        note_write(watch, event->path, role);
        break;
    case TRACE_LINK:
        witness_link(watch->witness, event->path);
        break;
    case TRACE_RUN:
        witness_run(watch->witness, event->path);
        watch->reached_linker |= g_str_has_suffix(event->path, "/ld");

        /* It goes on to name its parts by absolute paths. */
        if (*event->path != '/' && driver_of(watch->context, event->path) != DRIVER_OTHER)
            witness_directory(watch->witness);
        g_hash_table_remove(watch->roles, GINT_TO_POINTER(event->thread));
        break;
    default:
        witness_look(watch->witness, event->path);
    }
}

void watch_observe(const struct trace_event *event, void *observer)
{
    struct watch *watch = observer;
    if (event->action == TRACE_BLIND) {
        witness_give_up(watch->witness, "%s", event->path);
    } else if (event->action == TRACE_CONNECT) {
        note_connection(watch, event->path);
    } else if (event->action == TRACE_VARIABLE) {
        if (*event->path && variable_can_change_module(event->path))
            witness_variable(watch->witness, event->path);
    } else if (event->action == TRACE_LOCATE) {
        note_location(watch, event->thread);
    } else {
        /* From here on, relative paths arrive as absolute ones. */
        if (event->action == TRACE_ENTER)
            witness_directory(watch->witness);
        enum role role = role_of_thread(watch, event->thread);
        if (event->action == TRACE_RUN || is_input(watch, event->path, role))
            note_path(watch, event, role);
    }
}

/* A wrapper may count its runs, log the time or wait for a lock. That makes no difference to the
 * result unless it computes an argument or writes a file for the compiler. */
void watch_finish(struct watch *watch)
{
    GHashTableIter paths;
    void *path;
    for (g_hash_table_iter_init(&paths, watch->wrapper_inputs);
         g_hash_table_iter_next(&paths, &path, NULL);) {
        g_autofree char *full = full_path(watch, path);
        if (!g_hash_table_contains(watch->tool_inputs, full) &&
            (g_hash_table_contains(watch->wrapper_outputs, full) ||
             witness_sees_change(watch->witness, path))) {
            watch->whim = "a file that changes as it runs";
            witness_disregard(watch->witness, path);
        }
    }

    /* An unknown program may ask the processor itself. If no known compiler ran, it is one. */
    bool is_compiler = watch->ran_stranger && !watch->driver;
    bool steers = watch->arguments_computed || is_compiler;
    if (watch->ran_stranger && steers)
        witness_processor(watch->witness);
    if (is_compiler && g_hash_table_size(watch->wrapper_outputs) > 0)
        witness_give_up(watch->witness, "the build also writes files of its own");
    for (g_hash_table_iter_init(&paths, watch->wrapper_outputs);
         g_hash_table_iter_next(&paths, &path, NULL);)
        steers |= g_hash_table_contains(watch->tool_inputs, path);
    if (watch->whim && steers && watch->arguments)
        witness_give_up(watch->witness, "%s consults %s, and alters what the compiler is given",
                        watch->arguments[0], watch->whim);
}
