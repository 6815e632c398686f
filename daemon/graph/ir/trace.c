#include "daemon/graph/ir/trace.h"

#include <string.h>

/* `line` is `File "PATH", line LINE, in FUNCTION`. */
static bool read_frame(const char *line, const char *code, struct trace_frame *frame)
{
    static const char opening[] = "File \"", middle[] = "\", line ", closing[] = ", in ";
    const char *path = g_str_has_prefix(line, opening) ? line + strlen(opening) : "";
    const char *quote = strstr(path, middle);
    const char *number = quote ? quote + strlen(middle) : "";
    const char *rest = number + strspn(number, G_CSET_DIGITS);
    if (rest == number || !g_str_has_prefix(rest, closing))
        return false;
    *frame = (struct trace_frame){ .file = g_strndup(path, quote - path),
                                   .line = g_ascii_strtoull(number, NULL, 10),
                                   .function = g_strdup(rest + strlen(closing)),
                                   .code = g_strdup(code) };
    return true;
}

/* `skipped` is part of the paths to pass over, or null. */
static bool find_frame(const char *trace, const char *skipped, struct trace_frame *frame)
{
    g_autofree char *text = g_strdup(trace);
    const char *code = "";
    for (char *line = NULL; line != text;) {
        char *newline = line ? memrchr(text, '\n', line - text) : strrchr(text, '\n');
        line = newline ? newline + 1 : text;
        for (char *c = line; *c; c++)
            *c = g_ascii_iscntrl(*c) ? ' ' : *c;
        if (!(skipped && strstr(line, skipped)) && read_frame(g_strstrip(line), code, frame))
            return true;
        if (newline)
            *newline = '\0';
        code = line;
    }
    return false;
}

bool trace_last_frame(const char *trace, struct trace_frame *frame)
{
    return find_frame(trace, NULL, frame);
}

bool trace_user_frame(const char *trace, struct trace_frame *frame)
{
    return find_frame(trace, "-packages/torch/", frame) || trace_last_frame(trace, frame);
}

void trace_frame_clear(struct trace_frame *frame)
{
    g_clear_pointer(&frame->file, g_free);
    g_clear_pointer(&frame->function, g_free);
    g_clear_pointer(&frame->code, g_free);
}
