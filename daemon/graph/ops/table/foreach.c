/* The ops that optimisers apply to lists of tensors. */
#include "daemon/graph/ops/table/families.h"

/* each(NAME, arguments...) calls an op with the first item of each list, then the second, ... */
static struct value *lower_each(struct lowering *lw, const struct op_call *call)
{
    const struct argument *given = call->arguments + 1;
    size_t count = call->argument_count - 1;
    const struct argument *first = given;
    while (first->value->kind != VALUE_LIST)
        first++;
    struct value *results = value_list(lw, first->value->count);
    for (size_t i = 0; i < results->count; i++) {
        struct argument *arguments = arena_copy(lw->arena, given, count * sizeof *given);
        for (struct argument *each = arguments; each < arguments + count; each++) {
            if (each->value->kind != VALUE_LIST)
                continue;
            if (each->value->count != results->count)
                fail(lw, "the lists differ in length");
            each->value = each->value->items[i];
        }
        results->items[i] = call_name(lw, call->arguments[0].value->literal.text, arguments, count);
    }
    return results;
}

/* scan(NAME, state, items, others...) gives the state after each NAME(state, item, others...). */
static struct value *lower_scan(struct lowering *lw, const struct op_call *call)
{
    size_t count = call->argument_count - 1;
    struct value *state = call->arguments[1].value;
    const struct value *items = as_list(lw, call->arguments[2].value);
    struct value *states = value_list(lw, items->count);
    for (size_t i = 0; i < items->count; i++) {
        struct argument *arguments =
            arena_copy(lw->arena, call->arguments + 1, count * sizeof *arguments);
        arguments[0].value = state;
        arguments[1].value = items->items[i];
        state = call_name(lw, call->arguments[0].value->literal.text, arguments, count);
        states->items[i] = state;
    }
    return states;
}

#define EACH(call) .layout = LAYOUT_OWN, .formula = "each(" call ")"
#define EACH_UNARY(name) "_foreach_" name "(Tensor[] self)", EACH("'" name "', self")
#define BY_NUMBERS(name)                                                     \
    "_foreach_" name ".Scalar(Tensor[] self, Scalar scalar); _foreach_" name \
    ".ScalarList(Tensor[] self, Scalar[] scalars)"
#define BY_LIST(name) BY_NUMBERS(name) "; _foreach_" name ".List(Tensor[] self, Tensor[] other"
#define BY_TENSOR(name) "; _foreach_" name ".Tensor(Tensor[] self, Tensor other"
#define ALPHA ", *, Scalar alpha=1)"
#define OTHER "self, given(other, given(scalar, scalars))"
#define TERNARY(name)                                                                  \
    "_foreach_" name                                                                   \
    ".Scalar(Tensor[] self, Tensor[] tensor1, Tensor[] tensor2, Scalar value=1); "     \
    "_foreach_" name ".ScalarList(Tensor[] self, Tensor[] tensor1, Tensor[] tensor2, " \
    "Scalar[] scalars)",                                                               \
        EACH("'" name "', self, tensor1, tensor2, value=given(value, scalars)")

const struct op_def foreach_ops[] = {
    { "helper::each(...)", .lower = lower_each },
    { "helper::scan(...)", .lower = lower_scan },
    { EACH_UNARY("abs") },
    { EACH_UNARY("neg") },
    { EACH_UNARY("sign") },
    { EACH_UNARY("sqrt") },
    { EACH_UNARY("rsqrt") },
    { EACH_UNARY("reciprocal") },
    { EACH_UNARY("zero") },
    { BY_LIST("add") ALPHA BY_TENSOR("add") ALPHA,
      EACH("'add', " OTHER ", alpha=given(alpha, 1)") },
    { BY_LIST("sub") ALPHA, EACH("'sub', " OTHER ", alpha=given(alpha, 1)") },
    { BY_LIST("mul") ")" BY_TENSOR("mul") ")", EACH("'mul', " OTHER) },
    { BY_LIST("div") ")" BY_TENSOR("div") ")", EACH("'div', " OTHER) },
    { BY_LIST("maximum") ")", EACH("'maximum', " OTHER) },
    { BY_LIST("minimum") ")", EACH("'minimum', " OTHER) },
    { BY_LIST("clamp_min") ")", EACH("'clamp_min', " OTHER) },
    { BY_LIST("clamp_max") ")", EACH("'clamp_max', " OTHER) },
    { TERNARY("addcmul") },
    { TERNARY("addcdiv") },
    { "_foreach_lerp.Scalar(Tensor[] self, Tensor[] tensors1, Scalar weight); "
      "_foreach_lerp.List(Tensor[] self, Tensor[] tensors1, Tensor[] weights)",
      EACH("'lerp', self, tensors1, given(weight, weights)") },
    { "_foreach_pow.Scalar(Tensor[] self, Scalar exponent); "
      "_foreach_pow.List(Tensor[] self, Tensor[] exponent); "
      "_foreach_pow.ScalarAndTensor(Scalar self, Tensor[] exponent)",
      EACH("'pow', self, exponent") },
    { "_foreach_norm.Scalar(Tensor[] self, Scalar ord=2, ScalarType? dtype=None)",
      EACH("'linalg_vector_norm', self, ord, dtype=dtype") },
    { "_foreach_copy(Tensor[] self, Tensor[] src, bool non_blocking=False)",
      EACH("'copy', self, src") },
    { 0 },
};
