#include "daemon/graph/cpu/templates.h"

#include "shared/scope.h"

/* The functions come last, since they end with templates that take any name. */
const unsigned char *const template_files[] = {
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/types.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/memory.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/arithmetic.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/special.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/tiles.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/forms.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/dots.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/nibbles.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/products.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/winograd.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/depthwise.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/attention.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/sorting.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/recurrence.in.inc"
    },
    (const unsigned char[]){
#include "daemon/graph/cpu/embedded/functions.in.inc"
    },
};

const size_t template_file_count = COUNT_OF(template_files);
