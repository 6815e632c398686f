#include "daemon/kernel/watch/shell.h"

#include "daemon/kernel/common/words.h"

enum {
    DEEPEST_NESTING = 32
};

struct reader {
    struct shell_text *shell;
    const char *at;
    int nesting;
};

static void read_commands(struct reader *reader, char closer);

static bool skip(struct reader *reader, const char *text)
{
    bool found = strncmp(reader->at, text, strlen(text)) == 0;
    reader->at += found ? strlen(text) : 0;
    return found;
}

static void abandon(struct reader *reader)
{
    reader->shell->is_whole = false;
    reader->at += strlen(reader->at);
}

static void expect(struct reader *reader, char closer)
{
    if (*reader->at == closer)
        reader->at++;
    else
        abandon(reader);
}

/* What follows "${" in one of POSIX's forms. The others can compute a name, as ${!name} does. */
static bool spells_name(const char *text)
{
    text += *text == '#' && text[1] != '}';
    size_t name = strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_@*#");
    const char *rest = text + name;
    return name > 0 && (strspn(rest, "}%-=+?") > 0 || memchr(text, '#', name) ||
                        (*rest == ':' && strspn(rest + 1, "-=+?") > 0));
}

static void read_piece(struct reader *reader, bool quoted);

static void read_until(struct reader *reader, char closer, bool quoted)
{
    while (*reader->at && *reader->at != closer)
        read_piece(reader, quoted);
    expect(reader, closer);
}

static void read_arithmetic(struct reader *reader)
{
    reader->shell->has_arithmetic = true;
    for (int open = 2; open > 0 && *reader->at; read_piece(reader, true)) {
        open += (*reader->at == '(') - (*reader->at == ')');

        /* The text of an expansion here is taken for a name. */
        if (strchr("$`", *reader->at))
            reader->shell->names_variables = false;
    }
}

/* A character, a quotation or an expansion. */
static void read_piece(struct reader *reader, bool quoted)
{
    /* An escaped backquote may open a substitution within another. */
    if (++reader->nesting > DEEPEST_NESTING || skip(reader, "$[") || skip(reader, "\\`") ||
        (!quoted && skip(reader, "$'"))) {
        abandon(reader);
    } else if (skip(reader, "$((")) {
        read_arithmetic(reader);
    } else if (skip(reader, "$(")) {
        read_commands(reader, ')');
    } else if (skip(reader, "`")) {
        read_commands(reader, '`');
    } else if (skip(reader, "${")) {
        reader->shell->names_variables &= spells_name(reader->at);
        read_until(reader, '}', quoted);
    } else if (!quoted && skip(reader, "\"")) {
        read_until(reader, '"', true);
    } else if (!quoted && skip(reader, "'")) {
        reader->at += strcspn(reader->at, "'");
        expect(reader, '\'');
    } else {
        reader->at += *reader->at == '\\' && reader->at[1] ? 2 : 1;
    }
    reader->nesting--;
}

static char *read_word(struct reader *reader, char closer)
{
    const char *start = reader->at;
    while (*reader->at != closer && !strchr(" \t\n;&|<>()", *reader->at))
        read_piece(reader, false);
    return g_strndup(start, (size_t)(reader->at - start));
}

static bool read_redirection(struct reader *reader, char closer)
{
    const char *sign = reader->at + strspn(reader->at, G_CSET_DIGITS);
    if (*sign != '<' && *sign != '>')
        return false;
    if (strncmp(sign, "<<", 2) == 0) {
        abandon(reader);
        return true;
    }
    reader->at = sign + strspn(sign, "<>&|");
    reader->at += strspn(reader->at, " \t");
    g_free(read_word(reader, closer));
    return true;
}

static void end_command(struct reader *reader, GPtrArray *words)
{
    if (words->len == 0)
        return;
    g_ptr_array_add(words, NULL);
    g_ptr_array_add(reader->shell->commands, g_ptr_array_steal(words, NULL));
}

/* Up to the end of a case's next pattern, or of the case. */
static void read_pattern(struct reader *reader)
{
    for (;;) {
        reader->at += strspn(reader->at, " \t\n(|");
        if (*reader->at == '#') {
            reader->at += strcspn(reader->at, "\n");
            continue;
        }
        g_autofree char *word = read_word(reader, '\0');
        if (!*word)
            expect(reader, ')');
        if (!*word || strcmp(word, "esac") == 0)
            return;
    }
}

static void read_command_word(struct reader *reader, GPtrArray *words, char closer)
{
    g_autofree char *word = read_word(reader, closer);
    if (!*word) {
        abandon(reader);
    } else if (words->len == 1 && strcmp(words->pdata[0], "function") == 0) {
        g_ptr_array_set_size(words, 0);
        g_ptr_array_add(reader->shell->functions, g_steal_pointer(&word));
    } else if (words->len == 2 && strcmp(words->pdata[0], "case") == 0) {
        end_command(reader, words);
        read_pattern(reader);
    } else if (words->len == 2 && strcmp(word, "do") == 0 && strcmp(words->pdata[0], "for") == 0) {
        end_command(reader, words);
    } else if (words->len > 0 || !IS_ONE_OF(word, "if", "then", "elif", "else", "fi", "while",
                                            "until", "do", "done", "esac", "!", "{", "}")) {
        g_ptr_array_add(words, g_steal_pointer(&word));
    }
}

/* Up to the closer and past it, or to the end of the text if that is 0. */
static void read_commands(struct reader *reader, char closer)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    while (*reader->at && *reader->at != closer) {
        if (skip(reader, " ") || skip(reader, "\t") || skip(reader, "\\\n") ||
            read_redirection(reader, closer))
            continue;
        if (*reader->at == '#') {
            reader->at += strcspn(reader->at, "\n");
        } else if (words->len == 1 && skip(reader, "()")) {
            g_ptr_array_add(reader->shell->functions, g_ptr_array_steal_index(words, 0));
        } else if (skip(reader, ";;")) {
            end_command(reader, words);
            read_pattern(reader);
        } else if (strchr(";&|\n", *reader->at)) {
            reader->at++;
            end_command(reader, words);
        } else if (reader->nesting < DEEPEST_NESTING && skip(reader, "(")) {
            /* bash takes "((" for arithmetic. */
            reader->shell->has_arithmetic |= *reader->at == '(';
            end_command(reader, words);
            reader->nesting++;
            read_commands(reader, ')');
            reader->nesting--;
        } else {
            read_command_word(reader, words, closer);
        }
    }
    end_command(reader, words);
    if (closer)
        expect(reader, closer);
}

struct shell_text shell_text_read(const char *text)
{
    struct shell_text shell = {
        .commands = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev),
        .functions = g_ptr_array_new_with_free_func(g_free),
        .is_whole = true,
        .names_variables = true,
    };
    read_commands(&(struct reader){ &shell, text, 0 }, '\0');
    return shell;
}

void shell_text_release(struct shell_text *shell)
{
    g_ptr_array_unref(shell->commands);
    g_ptr_array_unref(shell->functions);
}
