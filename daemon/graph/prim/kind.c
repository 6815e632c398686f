#include "daemon/graph/prim/kind.h"

static const struct prim_def prim_defs[PRIM_KIND_COUNT] = {
    [PRIM_INPUT] = { "input", .class = CLASS_MEMORY },
    [PRIM_RESULT] = { "result", .class = CLASS_MEMORY },
    [PRIM_STORE] = { "store", .class = CLASS_MEMORY, .only_moves = true },

    [PRIM_CONSTANT] = { "constant", .class = CLASS_LEAF },
    [PRIM_SIZE] = { "size", .class = CLASS_LEAF },
    [PRIM_NUMBER] = { "number", .class = CLASS_LEAF },
    [PRIM_IOTA] = { "iota", .class = CLASS_LEAF },

    [PRIM_SCALAR] = { "scalar", .class = CLASS_ELEMENTWISE },
    [PRIM_CAST] = { "cast", .class = CLASS_ELEMENTWISE },
    [PRIM_SOFT_CAST] = { "soft_cast", .class = CLASS_ELEMENTWISE },
    [PRIM_BITCAST] = { "bitcast", .class = CLASS_ELEMENTWISE, .only_moves = true },
    [PRIM_BOUND] = { "bound", .class = CLASS_ELEMENTWISE },

    [PRIM_PERMUTE] = { "permute", .class = CLASS_VIEW, .only_moves = true },
    [PRIM_EXPAND] = { "expand", .class = CLASS_VIEW, .only_moves = true },
    [PRIM_RESHAPE] = { "reshape", .class = CLASS_VIEW, .only_moves = true },
    [PRIM_SLICE] = { "slice", .class = CLASS_VIEW, .only_moves = true },
    [PRIM_WINDOWS] = { "windows", .class = CLASS_VIEW, .only_moves = true },
    [PRIM_STRIDED] = { "strided", .class = CLASS_VIEW, .only_moves = true },

    [PRIM_CONCAT] = { "concat", .class = CLASS_INDEXING, .only_moves = true },
    [PRIM_GATHER] = { "gather", .class = CLASS_INDEXING, .only_moves = true },

    [PRIM_SCATTER] = { "scatter", .class = CLASS_COMBINING },
    [PRIM_REDUCE] = { "reduce", .class = CLASS_COMBINING, .visits_operand = true },
    [PRIM_PARTIAL] = { "partial", .class = CLASS_COMBINING, .visits_operand = true },
    [PRIM_SCAN] = { "scan", .class = CLASS_COMBINING, .visits_operand = true },
    [PRIM_CONTRACT] = { "contract", .class = CLASS_COMBINING },
    [PRIM_DEPTHWISE] = { "depthwise", .class = CLASS_COMBINING },

    [PRIM_HOST] = { "host", .class = CLASS_EFFECT, .is_step = true },
    [PRIM_ROUTINE] = { "routine", .class = CLASS_EFFECT, .is_step = true },
    [PRIM_ITEM] = { "item", .class = CLASS_EFFECT, .is_step = true },
    [PRIM_CHECK] = { "check", .class = CLASS_EFFECT, .is_step = true },
    [PRIM_REQUIRE] = { "require", .class = CLASS_EFFECT },
    [PRIM_WRITE_BACK] = { "write_back", .class = CLASS_EFFECT, .only_moves = true },
};

const struct prim_def *prim_def(enum prim_kind kind)
{
    return &prim_defs[kind];
}
