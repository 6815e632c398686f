/* What keeps users' text from steering a terminal, whichever command prints it. */
#pragma once

/* From now on, control characters that are written to stdout and stderr are escaped. That holds for
 * a file or a pipe too, which may be shown later. */
void terminal_guard_streams(void);

/* A copy without a compiler's colours and links, which would be unreadable once escaped. Free it
 * with g_free(). */
char *terminal_strip_styles(const char *diagnostics);
