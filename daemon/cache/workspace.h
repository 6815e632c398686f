/* A directory of one daemon's own for builds in progress.
 *
 * It lies beside the cache while there is room, and in the temporary directory otherwise, so that
 * a full cache disk fails no build. Its owner holds a lock on it: one without a lock was left by a
 * daemon that died. Every function is safe from any thread. */
#pragma once

struct workspace;

struct workspace *workspace_new(const char *cache_directory);

/* Removes the directory too. */
void workspace_free(struct workspace *workspace);

/* Never blocks. The text lasts as long as the workspace. */
const char *workspace_path(const struct workspace *workspace);

/* Chooses the place again, and makes the directory if it has vanished. */
void workspace_refresh(struct workspace *workspace);

/* Removes what dead daemons left. */
void workspace_sweep(const struct workspace *workspace);
