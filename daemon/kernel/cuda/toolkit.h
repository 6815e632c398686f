/* Finding NVRTC and its headers for a client, without loading anything. */
#pragma once

#include <glib.h>

#include "proto/compiled.pb-c.h"
#include "shared/error.h"

#define TOOLKIT_ADVICE                                                                 \
    "install CUDA 12 or later, or `pip install nvidia-cuda-nvrtc nvidia-cuda-runtime " \
    "nvidia-cuda-cccl nvidia-cuda-crt`"

struct toolkit {
    char *library;       /* with links resolved */
    GPtrArray *builtins; /* the libraries beside it, one of which it loads */
    GPtrArray *includes; /* directories */
};

/* `choice` is a job's compiler, or null: the library itself, a toolkit's directory, or its nvcc. */
struct toolkit *toolkit_find(const char *choice, const Pb__Context *context, struct error *err);
struct toolkit *toolkit_of_library(const char *library);

void toolkit_free(struct toolkit *toolkit);
typedef struct toolkit Toolkit;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Toolkit, toolkit_free)
