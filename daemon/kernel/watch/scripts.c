#include "daemon/kernel/watch/scripts.h"

#include "daemon/kernel/common/words.h"
#include "daemon/kernel/watch/programs.h"
#include "daemon/kernel/watch/shell.h"
#include "shared/scope.h"

#define NAME "[A-Za-z_]\\w*"

/* What dash and bash set anew on every run. */
#define VOLATILE_NAMES "S?RANDOM|EPOCH\\w+|SECONDS|BASH_MONOSECONDS|PPID|BASHPID"
#define COMPUTED "\\$[($!?]|`|\\b(" VOLATILE_NAMES ")\\b"

/* A command that only writes its words to a file. What it expands can come back only by way of
 * that file, which is watched, unless the expansion assigns. */
#define COMMAND_START "(^|[;&]|\\b(then|else|do)\\s)\\s*"
#define COMMAND_WORDS "([^;&|<>()\n'\"`]|'[^']*'|\"[^\"]*\"|\\$\\([^()]*\\))*+"
#define TO_A_FILE "(?<![2-9])>>?\\s*+(?![&(]|\"?/(dev|proc)/)[^\\s;&|<>]++(?=[ \t]*([;&]|$))"
#define LOGGING_COMMAND COMMAND_START "(echo|printf|date)\\b" COMMAND_WORDS TO_A_FILE
#define ASSIGNING_EXPANSION "\\$\\{\\w+:?=|\\$\\(\\(|printf\\s+-v"

struct scripts {
    struct witness *witness;
    GString *text;

    /* A script's head is its first lines, which set variables unconditionally. */
    GString *bodies;   /* all but the heads */
    GString *steering; /* the heads, and the commands that start the compiler */

    bool see_status, run_files, choose_command;
    const char *volatile_input;
    bool use_volatile_input; /* other than to log it */
};

struct scripts *scripts_new(struct witness *witness)
{
    struct scripts *scripts = g_new(struct scripts, 1);
    *scripts = (struct scripts){
        .witness = witness,
        .text = g_string_new(NULL),
        .bodies = g_string_new(NULL),
        .steering = g_string_new(NULL),
    };
    return scripts;
}

void scripts_free(struct scripts *scripts)
{
    g_string_free(scripts->text, true);
    g_string_free(scripts->bodies, true);
    g_string_free(scripts->steering, true);
    g_free(scripts);
}

static bool has_match(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW, 0);
}

static void assume_anything(struct scripts *scripts)
{
    witness_environment(scripts->witness);
    witness_directory(scripts->witness);
    scripts->see_status = scripts->run_files = true;
}

enum test {
    TEST_TYPE_OR_TEXT,
    TEST_STATUS,
    TEST_UNKNOWN
};

/* An operator cannot come out of an expansion where the number of operands settles its place. */
static enum test test_of(char **words)
{
    size_t count = g_strv_length(words) - 1;
    if (**words == '[' && (count == 0 || *words[count--] != ']'))
        return TEST_UNKNOWN;
    char **operands = words + 1;
    for (; count > 0 && strcmp(*operands, "!") == 0; count--)
        operands++;
    if ((count == 1 && !has_match("^[^\"]*[$`]|\\$@", *operands)) ||
        (count == 2 && IS_ONE_OF(operands[0], "-e", "-f", "-d", "-x", "-n", "-z")) ||
        (count == 3 &&
         IS_ONE_OF(operands[1], "=", "==", "!=", "-eq", "-ne", "-lt", "-le", "-gt", "-ge")))
        return TEST_TYPE_OR_TEXT;
    if ((count == 2 && IS_ONE_OF(operands[0], "-s", "-r", "-w", "-h", "-L")) ||
        (count == 3 && IS_ONE_OF(operands[1], "-nt", "-ot", "-ef")))
        return TEST_STATUS;
    return TEST_UNKNOWN;
}

/* Without a name, these list the variables; with an option, they may follow a reference. */
static bool declares_names(char **words)
{
    for (char **word = words + 1; *word; word++) {
        if (!has_match("^" NAME "(=|$)", *word))
            return false;
    }
    return words[1];
}

/* A program is judged when it runs. A name that is none of these may be any builtin. */
static bool reads_only_named_variables(char **words, GPtrArray *functions)
{
    const char *name = *words;
    if (IS_ONE_OF(name, "export", "local", "readonly"))
        return declares_names(words);
    if (strcmp(name, "set") == 0)
        return words[1] && strchr("-+", *words[1]);
    return IS_ONE_OF(name, ":", ".", "break", "case", "cd", "continue", "exit", "false", "for",
                     "kill", "pwd", "read", "return", "shift", "source", "ulimit", "umask", "unset",
                     "wait") ||
           g_ptr_array_find_with_equal_func(functions, name, g_str_equal, NULL) ||
           program_role(name) != ROLE_UNKNOWN;
}

static void note_command(struct scripts *scripts, char **words, GPtrArray *functions)
{
    const char *name = *words;
    scripts->run_files |= IS_ONE_OF(name, ".", "source");
    if (strcmp(name, "cd") == 0) {
        witness_variable(scripts->witness, "CDPATH");
        witness_variable(scripts->witness, "HOME");
    }
    if (IS_ONE_OF(name, "umask", "ulimit", "times", "jobs")) {
        scripts->volatile_input = "the state of its process";
        scripts->use_volatile_input = true;
    }

    if (IS_ONE_OF(name, "[", "test", "[[")) {
        enum test test = test_of(words);
        scripts->see_status |= test == TEST_STATUS;
        if (test == TEST_UNKNOWN)
            assume_anything(scripts);
        else if (strcmp(name, "[[") == 0) /* where a number is an expression */
            witness_environment(scripts->witness);
    } else if (strcmp(name, "exec") == 0 || has_match("^(?:[^$`(]|\\$\\w|\\$\\{\\w+\\})*/", name) ||
               (strcmp(name, "command") == 0 && g_strcmp0(words[1], "-v") == 0)) {
        return; /* only a program can be meant */
    } else if (!has_match("^[\\w.:+-]+$", name) ||
               IS_ONE_OF(name, "eval", "trap", "alias", "command", "builtin", "time", "coproc")) {
        assume_anything(scripts); /* it runs a command that is not to be seen here */
    } else if (!reads_only_named_variables(words, functions)) {
        witness_environment(scripts->witness);
    }
}

/* `first` is the script's first command that starts the compiler. */
static void note_use_of_arguments(struct scripts *scripts, char **assignments, char **words,
                                  char **first)
{
    if (IS_ONE_OF(*words, "shift", "cd", "eval") ||
        (strcmp(*words, "set") == 0 && words[1] && !has_match("^[-+][a-z]+$", words[1])))
        scripts->choose_command = true;
    if (IS_ONE_OF(*words, "echo", "printf", "for", "case", "test", "[", "[[", ":"))
        return;

    g_autofree char *line = g_strjoinv(" ", assignments);
    char **program = words + (strcmp(*words, "exec") == 0 && words[1]);
    if (!has_match("\\$\\{?[@*]", line) && !role_is_toolchain(program_role(*program)))
        return;
    g_autofree char *command = g_strjoinv(" ", program);
    scripts->choose_command |=
        has_match(COMPUTED, line) || (*first && strcmp(*first, command) != 0);
    g_string_append_printf(scripts->steering, "%s\n", line);
    if (!*first)
        *first = TAKE(command);
}

static void note_commands(struct scripts *scripts, const char *text, const char *shell_name)
{
    CLEANUP(shell_text_release) struct shell_text shell = shell_text_read(text);
    if (!shell.is_whole) {
        assume_anything(scripts);
        scripts->choose_command = true;
    }

    /* In arithmetic, the other shells take a variable's value for a further name. */
    if (!shell.names_variables || (shell.has_arithmetic && strcmp(shell_name, "dash") != 0))
        witness_environment(scripts->witness);

    g_autofree char *first = NULL;
    for (size_t i = 0; i < shell.commands->len; i++) {
        char **assignments = shell.commands->pdata[i], **words = assignments;
        while (*words && has_match("^" NAME "=", *words))
            words++;
        if (!*words)
            continue;
        note_command(scripts, words, shell.functions);
        note_use_of_arguments(scripts, assignments, words, &first);

        /* bash takes functions from its environment. */
        g_autofree char *function = g_strdup_printf("BASH_FUNC_%s%%%%", *words);
        if (strcmp(shell_name, "bash") == 0)
            witness_variable(scripts->witness, function);
    }
}

static void note_head(struct scripts *scripts, const char *text)
{
    const char *body = text;
    for (size_t length; *body; body += length + (body[length] != '\0')) {
        length = strcspn(body, "\n");
        g_autofree char *line = g_strndup(body, length);
        if (has_match("^\\s*(#|$)", line))
            continue;
        if (!has_match("^(set [-+][\\w ]+|(export )?" NAME
                       "=([^\\s;&|'\"\\\\]|'[^']*'|\"[^\"]*\")*)$",
                       line) ||
            has_match(COMPUTED, line))
            break;
        g_string_append_printf(scripts->steering, "%s\n", line);
    }
    g_string_append_printf(scripts->bodies, "%s\n", body);
}

static const char *volatile_value_in(const char *text)
{
    if (has_match("\\b(" VOLATILE_NAMES ")\\b", text))
        return "a value that differs on every run";
    return has_match("\\$\\{?\\$|\\$(!|\\{!\\})", text) ? "its process number" : NULL;
}

static void note_volatile_values(struct scripts *scripts, const char *text)
{
    g_autoptr(GRegex) logging =
        g_regex_new(LOGGING_COMMAND, G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autofree char *unlogged = g_regex_replace_literal(logging, text, -1, 0, "\n", 0, NULL);
    const char *used = unlogged && !has_match(ASSIGNING_EXPANSION, text) ? unlogged : text;
    scripts->volatile_input = volatile_value_in(text) ?: scripts->volatile_input;
    scripts->use_volatile_input |= volatile_value_in(used) || has_match("\\bdate\\b", used);
}

/* Any word may be the name of a variable, as in an argument of env. */
static void note_words(struct scripts *scripts, const char *text)
{
    if (has_match("\\b(HOSTNAME|E?UID|GROUPS)\\b", text))
        witness_host(scripts->witness);
    if (has_match("\\b(pwd|PWD)\\b|~\\+", text))
        witness_directory(scripts->witness);
    if (strchr(text, '~'))
        witness_variable(scripts->witness, "HOME");

    g_autofree char *names = g_strdup(text);
    g_strcanon(names, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_", ' ');
    g_auto(GStrv) words = g_strsplit(names, " ", -1);
    for (char **word = words; *word; word++) {
        if (**word && !g_ascii_isdigit(**word) && !IS_ONE_OF(*word, "_", "PWD"))
            witness_variable(scripts->witness, *word);
    }
}

void scripts_add(struct scripts *scripts, const char *text, const char *shell)
{
    if (!text) {
        assume_anything(scripts);
        scripts->choose_command = scripts->use_volatile_input = true;
        return;
    }
    g_string_append_printf(scripts->text, "%s\n", text);
    note_volatile_values(scripts, text);
    note_words(scripts, text);
    note_head(scripts, text);
    note_commands(scripts, text, shell);
}

bool scripts_see_status(const struct scripts *scripts)
{
    return scripts->see_status;
}

bool scripts_run_files(const struct scripts *scripts)
{
    return scripts->run_files;
}

const char *scripts_volatile_input(const struct scripts *scripts)
{
    return scripts->volatile_input;
}

bool scripts_use_volatile_input(const struct scripts *scripts)
{
    return scripts->use_volatile_input;
}

bool scripts_spell(const struct scripts *scripts, const char *argument)
{
    return strstr(scripts->text->str, argument);
}

/* However a variable is set, its name stands there without a dollar sign, or as in ${name:=}. */
bool scripts_vary(const struct scripts *scripts, const char *variable)
{
    if (!strstr(scripts->bodies->str, variable))
        return false;
    g_autofree char *name = g_regex_escape_string(variable, -1);
    g_autofree char *pattern = g_strdup_printf("(?<![\\w$])(?<!\\$\\{)%s\\b|\\b%s:?=", name, name);
    return has_match(pattern, scripts->bodies->str);
}

bool scripts_have_one_command(const struct scripts *scripts)
{
    const char *steering = scripts->steering->str;
    for (const char *sign = steering; (sign = strchr(sign, '$'));) {
        sign += 1 + strspn(sign + 1, "{#!");
        g_autofree char *name =
            g_strndup(sign, strspn(sign, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_"));
        if (*name && !g_ascii_isdigit(*name) && scripts_vary(scripts, name))
            return false;
    }
    return !scripts->choose_command && !scripts_vary(scripts, "PATH");
}
