/* The log of a daemon that a client started, whose standard error nobody watches. */
#pragma once

/* Starts SOCKET.log, and keeps the last one as SOCKET.log.old. If either is someone else's file,
 * the log is SOCKET.compiled-log. Returns the path, allocated. */
char *log_file_rotate(const char *socket);
