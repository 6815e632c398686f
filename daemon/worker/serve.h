/* What runs in a worker. */
#pragma once

/* The pool's name for the runtime that a kind asks for. Allocated. */
char *worker_runtime_name(const char *kind, const char *runtime);

/* Runs in a zygote, before its first fork. */
void worker_warm(const char *runtime_name);

/* Answers orders until the supervisor hangs up. */
void worker_serve(int conduit);
