/* Where the socket and the cache are by default, and whether a directory is safe for them. */
#pragma once

#include "shared/error.h"

/* Results are allocated. */
char *path_printf(const char *format, ...) PRINTF_LIKE(1);
char *path_directory(const char *path);

/* $XDG_RUNTIME_DIR/compiled/socket, or /tmp/compiled-UID/socket. The socket of the unit
 * compiled@UID comes first if it is there, unless XDG_RUNTIME_DIR has been pointed elsewhere. */
char *path_default_socket(void);

/* compiled/ under $XDG_CACHE_HOME or ~/.cache. The error names the setting to use instead. */
char *path_default_cache(struct error *err);

/* compiled/compiled.conf under $XDG_CONFIG_HOME or ~/.config; null without a home. */
char *path_default_config(void);

/* A file in lib/compiled of this program's installation; null without /proc. */
char *path_of_bundled(const char *name);

/* Creates what is missing of a directory, owner-only, and then checks it. */
bool path_make_private(const char *directory, struct error *err);

/* Refuses a directory whose contents another user could replace: directly, through a symbolic
 * link or by renaming a parent. */
bool path_check_private(const char *directory, struct error *err);

/* Names this process's mount namespace and root. Where two agree, a path means one file. */
char *path_view(void);

/* Removes a file or a tree without following links. */
void path_remove_tree(const char *path);
