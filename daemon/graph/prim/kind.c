#include "daemon/graph/prim/kind.h"

static const struct prim_def prim_defs[PRIM_KIND_COUNT] = {
    [PRIM_INPUT] = { "input", CLASS_MEMORY },
    [PRIM_RESULT] = { "result", CLASS_MEMORY },
    [PRIM_STORE] = { "store", CLASS_MEMORY, .only_moves = true },

    [PRIM_CONSTANT] = { "constant", CLASS_LEAF },
    [PRIM_SIZE] = { "size", CLASS_LEAF },
    [PRIM_NUMBER] = { "number", CLASS_LEAF },
    [PRIM_IOTA] = { "iota", CLASS_LEAF },

    [PRIM_SCALAR] = { "scalar", CLASS_ELEMENTWISE },
    [PRIM_CAST] = { "cast", CLASS_ELEMENTWISE },
    [PRIM_SOFT_CAST] = { "soft_cast", CLASS_ELEMENTWISE },
    [PRIM_BITCAST] = { "bitcast", CLASS_ELEMENTWISE, .only_moves = true },
    [PRIM_BOUND] = { "bound", CLASS_ELEMENTWISE },

    [PRIM_PERMUTE] = { "permute", CLASS_VIEW, .only_moves = true },
    [PRIM_EXPAND] = { "expand", CLASS_VIEW, .only_moves = true },
    [PRIM_RESHAPE] = { "reshape", CLASS_VIEW, .only_moves = true },
    [PRIM_SLICE] = { "slice", CLASS_VIEW, .only_moves = true },
    [PRIM_STRIDED] = { "strided", CLASS_VIEW, .only_moves = true },

    [PRIM_CONCAT] = { "concat", CLASS_INDEXING, .only_moves = true },
    [PRIM_GATHER] = { "gather", CLASS_INDEXING, .only_moves = true },

    [PRIM_SCATTER] = { "scatter", CLASS_COMBINING },
    [PRIM_REDUCE] = { "reduce", CLASS_COMBINING, .visits_operand = true },
    [PRIM_PARTIAL] = { "partial", CLASS_COMBINING, .visits_operand = true },
    [PRIM_SCAN] = { "scan", CLASS_COMBINING, .visits_operand = true },

    [PRIM_HOST] = { "host", CLASS_EFFECT, .is_step = true },
    [PRIM_ITEM] = { "item", CLASS_EFFECT, .is_step = true },
    [PRIM_CHECK] = { "check", CLASS_EFFECT, .is_step = true },
    [PRIM_REQUIRE] = { "require", CLASS_EFFECT },
    [PRIM_WRITE_BACK] = { "write_back", CLASS_EFFECT, .only_moves = true },
};

const struct prim_def *prim_def(enum prim_kind kind)
{
    return &prim_defs[kind];
}
