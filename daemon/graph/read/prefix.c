#include "daemon/graph/read/prefix.h"

#include <glib.h>
#include <string.h>

/* Asterisks are what is left of a line that someone made bold. */
static const char *skip_margin(const char *line)
{
    return line + strspn(line, " \t*");
}

struct prefix prefix_before(const char *line, const char *end)
{
    const char *start = MIN(skip_margin(line), end);
    while (end > start && g_ascii_isspace(end[-1]))
        end--;
    return (struct prefix){ start, end - start };
}

static size_t run_length(struct prefix prefix, size_t at, const char *characters)
{
    return MIN(strspn(prefix.text + at, characters), prefix.length - at);
}

static bool follows(struct prefix prefix, size_t at, const char *word)
{
    size_t length = strlen(word);
    return at >= length && g_ascii_strncasecmp(prefix.text + at - length, word, length) == 0;
}

/* As torch.distributed, torchrun --tee and srun --label write it. */
static bool is_rank(struct prefix prefix, size_t at, size_t digits)
{
    const char *after = prefix.text + at + digits;
    return follows(prefix, at, "rank") || follows(prefix, at, "rank ") ||
           follows(prefix, at, "rank=") || follows(prefix, at, "[default") ||
           (at == 0 && after[0] == ':' && after[1] == ' ');
}

/* As Ray and vLLM write it, and PyTorch between the time and the file. */
static bool is_process_id(struct prefix prefix, size_t at, size_t digits)
{
    return follows(prefix, at, "pid=") ||
           (at > 1 && g_ascii_isdigit(prefix.text[at - 2]) && follows(prefix, at, " ") &&
            prefix.text[at + digits] == ' ');
}

const char *prefix_skip(struct prefix prefix, const char *line, bool same_process)
{
    if (prefix.length > 0)
        line = skip_margin(line);
    for (size_t at = 0; at < prefix.length;) {
        char c = prefix.text[at];
        if (c == ' ' || c == '\t') {
            at += run_length(prefix, at, " \t");
            line += strspn(line, " \t");
        } else if (g_ascii_isdigit(c)) {
            size_t digits = run_length(prefix, at, G_CSET_DIGITS);
            size_t found = strspn(line, G_CSET_DIGITS);
            bool same = found == digits && memcmp(line, prefix.text + at, digits) == 0;
            if (found == 0 || (same_process && !same &&
                               (is_rank(prefix, at, digits) || is_process_id(prefix, at, digits))))
                return NULL;
            at += digits;
            line += found;
        } else if (c == *line++) {
            at++;
        } else {
            return NULL;
        }
    }
    return line;
}

int64_t prefix_rank(struct prefix prefix)
{
    /* The last, since a launcher's number is local to its host. */
    int64_t rank = -1;
    for (size_t at = 0; at < prefix.length; at++) {
        size_t digits = run_length(prefix, at, G_CSET_DIGITS);
        if (digits > 0 && is_rank(prefix, at, digits))
            rank = g_ascii_strtoll(prefix.text + at, NULL, 10);
        at += digits;
    }
    return rank;
}
