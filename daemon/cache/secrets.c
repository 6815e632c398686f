/* A macro reaches a compiler in many ways, such as -Wp,-DNAME=value and --define-macro NAME=value.
 * So the name is looked for anywhere in a line, whatever option carries it. */
#include "daemon/cache/secrets.h"

#include <glib.h>
#include <string.h>

#include "shared/digest.h"
#include "shared/scope.h"

enum {
    LONGEST_COMMENT = 200 /* before a macro's name */
};

bool secrets_name_looks_secret(const char *name, size_t length)
{
    static const char *const words[] = { "SECRET", "TOKEN", "PASSW",      "PASSPHRASE",
                                         "KEY",    "AUTH",  "CREDENTIAL", "COOKIE" };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        size_t size = strlen(words[i]);
        for (size_t at = 0; at + size <= length; at++) {
            if (g_ascii_toupper(name[at]) == *words[i] &&
                g_ascii_strncasecmp(name + at, words[i], size) == 0)
                return true;
        }
    }
    return false;
}

char *secrets_disguise(const char *value, size_t size)
{
    struct digest digest = digest_of(value, size);
    return g_strdup_printf("(hidden %.4s)", digest_text(&digest).text);
}

struct span {
    const char *start, *end;
};

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

/* With '-', so that an option is one name with what is joined to it. */
static bool is_in_name(char c)
{
    return g_ascii_isalnum(c) || is_one_of(c, "_$-") || (unsigned char)c >= 0x80;
}

/* Steps back over the word, if the text before `*at` ends in it. */
static bool step_back(const char *text, const char **at, const char *word)
{
    size_t length = strlen(word);
    bool found = (size_t)(*at - text) >= length && memcmp(*at - length, word, length) == 0;
    *at -= found ? length : 0;
    return found;
}

/* Over what may lie between an option or a directive and the macro that it defines. */
static bool step_over_filler(const char *text, const char **at)
{
    if (*at > text && is_one_of((*at)[-1], " \t\r\n\\,=\"'")) {
        --*at;
        return true;
    }
    if (!step_back(text, at, "*/"))
        return step_back(text, at, "-Wp") || step_back(text, at, "-Xpreprocessor") ||
               step_back(text, at, "-Xclang");
    for (size_t i = 0; i<LONGEST_COMMENT && * at> text; i++, --*at) {
        if (step_back(text, at, "/*"))
            return true;
    }
    return false;
}

/* There a value needs no '=': a compiler reads -D'NAME value' as it does #define NAME value. */
static bool is_being_defined(const char *text, struct span name)
{
    const char *before = name.start;
    while (step_over_filler(text, &before))
        continue;
    return step_back(text, &before, "-D") || step_back(text, &before, "define") ||
           step_back(text, &before, "define-macro") ||
           (name.end - name.start > 2 && memcmp(name.start, "-D", 2) == 0);
}

static const char *skip(const char *at, const char *end, const char *set)
{
    while (at < end && is_one_of(*at, set))
        at++;
    return at;
}

/* Where the value starts in NAME=value, a macro's definition, NAME = "text" or "NAME": "text". */
static const char *value_of(const char *text, struct span name, const char *end)
{
    if (name.end == end)
        return NULL;
    if (*name.end == '=')
        return name.end + 1;
    if (is_being_defined(text, name))
        return skip(name.end, end, " \t");
    const char *sign = skip(name.end, end, " \t[]\"'" G_CSET_DIGITS);
    if (sign == end || !(*sign == '=' || (*sign == ':' && is_one_of(sign[-1], "\"'"))))
        return NULL;
    const char *value = skip(sign + 1, end, " \t");
    return value < end && is_one_of(*value, "\"'") ? value : NULL;
}

/* The line's end if it has none. */
static const char *find_secret_value(const char *text, struct span line)
{
    for (const char *at = line.start; at < line.end;) {
        struct span name = { at, at };
        while (name.end < line.end && is_in_name(*name.end))
            name.end++;
        bool is_secret = name.end > at && secrets_name_looks_secret(at, name.end - at);
        const char *value = is_secret ? value_of(text, name, line.end) : NULL;
        if (value)
            return value;
        at = MAX(name.end, at + 1);
    }
    return line.end;
}

static struct span find_secret(const char *text, struct span line)
{
    struct span secret = { find_secret_value(text, line), line.end };
    const char *scheme = memmem(line.start, line.end - line.start, "://", 3);
    const char *at_sign = scheme ? memrchr(scheme, '@', line.end - scheme) : NULL;
    if (!at_sign)
        return secret;
    return (struct span){ MIN(scheme + 3, secret.start),
                          secret.start < line.end ? line.end : at_sign };
}

/* A backslash continues a line. */
static struct span line_at(const char *start, const char *end)
{
    const char *at = start;
    while ((at = memchr(at, '\n', end - at))) {
        const char *last = at > start && at[-1] == '\r' ? at - 1 : at;
        if (last == start || last[-1] != '\\')
            break;
        at++;
    }
    return (struct span){ start, at ? at : end };
}

/* Later lines keep their numbers. */
static void append_disguised(GString *copy, struct span secret)
{
    g_autofree char *disguise = secrets_disguise(secret.start, secret.end - secret.start);
    g_string_append(copy, disguise);
    for (const char *at = secret.start; at < secret.end; at++) {
        if (*at == '\n')
            g_string_append_c(copy, '\n');
    }
}

char *secrets_hide(const char *text, size_t size)
{
    GString *copy = g_string_sized_new(size);
    const char *copied = text, *end = text + size;
    for (const char *at = text; at < end;) {
        struct span line = line_at(at, end), secret = find_secret(text, line);
        if (secret.start < secret.end) {
            g_string_append_len(copy, copied, secret.start - copied);
            append_disguised(copy, secret);
            copied = secret.end;
        }
        at = line.end + (line.end < end);
    }
    g_string_append_len(copy, copied, end - copied);
    return g_string_free(copy, FALSE);
}
