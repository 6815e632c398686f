/* Attention and its gradients, as calls of routines. */
#include <math.h>

#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/routine.h"

enum {
    BATCH,
    HEADS,
    ROWS,
    WIDTH,
    RANK
};

static enum dtype wide_type(const struct prim *prim)
{
    return dtype_is_half(prim->dtype) ? DTYPE_F32 : prim->dtype;
}

static struct prim *first_of(struct lowering *lw, struct prim *prim, size_t dim)
{
    return prim_slice(lw->program, prim, dim, constant(lw, 0), constant(lw, 1), constant(lw, 1));
}

static struct shape with_size(struct lowering *lw, struct shape shape, size_t dim,
                              const struct size *size)
{
    const struct size **sizes = sizes_copy(lw, shape);
    sizes[dim] = size;
    return (struct shape){ shape.rank, sizes };
}

/* Models repeat each head of a key for the queries that share it, by merging it with a broadcast
 * dimension. The routine shares heads in the same order, so needs no such copy. */
static struct prim *without_repeats(struct lowering *lw, struct prim *heads)
{
    struct prim *groups = heads->kind == PRIM_RESHAPE ? heads->operands[0] : NULL;
    if (!groups || groups->rank != RANK + 1 || !size_is(groups->layout.strides[HEADS + 1], 0) ||
        groups->shape[HEADS + 1]->low < 1 || groups->shape[BATCH] != heads->shape[BATCH] ||
        groups->shape[ROWS + 1] != heads->shape[ROWS] ||
        groups->shape[WIDTH + 1] != heads->shape[WIDTH])
        return heads;
    return prim_reshape(lw->program, first_of(lw, groups, HEADS + 1),
                        with_size(lw, prim_shape(heads), HEADS, groups->shape[HEADS]));
}

/* What the mask adds to the scores, or null for nothing. Only its distinct rows are converted. */
static struct prim *mask_for(struct lowering *lw, struct prim *mask, const struct prim *query,
                             const struct size *keys)
{
    struct program *program = lw->program;
    struct shape shape = with_size(lw, prim_shape(query), WIDTH, keys);
    mask = broadcast_to(lw, mask, shape);
    for (size_t d = 0; d < WIDTH; d++) {
        if (size_is(mask->layout.strides[d], 0) || prim_is_uniform(mask))
            mask = prim_slice(program, mask, d, constant(lw, 0), constant(lw, 1),
                              size_min(mask->shape[d], constant(lw, 1)));
    }
    enum dtype dtype = wide_type(query);
    if (mask->dtype == DTYPE_BOOL)
        mask = prim_scalar(program, SCALAR_SELECT, mask,
                           prim_real(program, dtype, prim_shape(mask), 0),
                           prim_real(program, dtype, prim_shape(mask), -INFINITY));
    mask = prim_cast(program, mask, dtype);
    if (mask->kind == PRIM_CONSTANT && mask->real == 0)
        return NULL;
    if (!size_is(mask->layout.strides[WIDTH], 1) || prim_is_uniform(mask))
        mask = prim_store(program, mask, NULL);
    return prim_expand(program, mask, shape);
}

static struct prim *scale_for(struct lowering *lw, const struct value *scale,
                              const struct size *width)
{
    if (!is_none(scale))
        return value_prim(lw, scale, DTYPE_F64);
    struct shape scalar = { 0 };
    if (size_is_constant(width))
        return prim_real(lw->program, DTYPE_F64, scalar, 1 / sqrt((double)width->value));
    return compute(lw, SCALAR_RSQRT, filled(lw, DTYPE_F64, scalar, width), NULL);
}

/* The operands that both routines begin with. */
static struct routine_call attention_call(struct lowering *lw, const struct op_call *call,
                                          enum routine routine)
{
    CALL(lw, "require_heads", ARG("query"), ARG("key"), ARG("value"), ARG("attn_mask"));
    struct prim *query = ARG("query")->prim, *key = ARG("key")->prim;
    generated_dtype(lw, query->dtype);
    const struct value *mask = ARG("attn_mask");
    return (struct routine_call){
        routine, as_truth(lw, ARG("is_causal")),
        .tensors = { query, without_repeats(lw, key), without_repeats(lw, ARG("value")->prim),
                     is_none(mask) ? NULL : mask_for(lw, mask->prim, query, key->shape[ROWS]),
                     scale_for(lw, ARG("scale"), query->shape[WIDTH]) }
    };
}

/* The heads of a row lie side by side, so a transposition and a reshape join them without a copy.
 */
static struct value *result_of(struct lowering *lw, struct prim *routine, enum dtype dtype,
                               struct shape shape)
{
    const struct size *strides[RANK] = { [WIDTH] = constant(lw, 1), [HEADS] = shape.sizes[WIDTH] };
    strides[ROWS] = size_mul(strides[HEADS], shape.sizes[HEADS]);
    strides[BATCH] = size_mul(strides[ROWS], shape.sizes[ROWS]);
    struct prim *result = prim_routine_result(lw->program, routine, dtype, shape, strides);
    return tensor_new(lw, result, result->layout.strides);
}

static struct value *lower_attend(struct lowering *lw, const struct op_call *call)
{
    struct prim *routine = prim_routine(lw->program, attention_call(lw, call, ROUTINE_ATTENTION));
    const struct prim *query = ARG("query")->prim, *value = ARG("value")->prim;
    struct value *results = value_list(lw, 2);
    results->items[0] = result_of(lw, routine, query->dtype,
                                  with_size(lw, prim_shape(query), WIDTH, value->shape[WIDTH]));
    results->items[1] = result_of(lw, routine, wide_type(query),
                                  with_size(lw, prim_shape(query), WIDTH, constant(lw, 1)));
    return results;
}

static struct value *lower_attend_backward(struct lowering *lw, const struct op_call *call)
{
    struct routine_call operands = attention_call(lw, call, ROUTINE_ATTENTION_GRADIENTS);
    operands.tensors[5] = ARG("grad")->prim;
    operands.tensors[6] = ARG("logsumexp")->prim;
    operands.tensors[7] = ARG("mean")->prim;
    struct prim *routine = prim_routine(lw->program, operands);

    const struct prim *query = ARG("query")->prim;
    struct value *results = value_list(lw, 3);
    results->items[0] = result_of(lw, routine, query->dtype, prim_shape(query));
    for (size_t i = 1; i < results->count; i++) {
        struct shape shape = prim_shape(call->values[i]->prim);
        results->items[i] = result_of(lw, routine, wide_type(query),
                                      with_size(lw, shape, HEADS, query->shape[HEADS]));
    }
    return results;
}

#define HEADS_IN "Tensor query, Tensor key, Tensor value"
#define SETTINGS "Tensor? attn_mask, bool is_causal, float? scale"
#define PROJECTIONS "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias"
#define FUSED "_scaled_dot_product_flash_attention_for_cpu"
#define FUSED_KEYWORDS "*, Tensor? attn_mask=None, float? scale=None"
#define NO_DROPOUT \
    "equals(dropout_p, 0) or equals(dropout_p, 0.0) or leave_to_host('it has dropout');"

const struct op_def attention_ops[] = {
    { "helper::require_groups(Tensor self, Tensor query, str name)",
      .formula = "require_type(self, query.dtype, name); heads = query.shape[1];"
                 "require(heads // torch.sym_max(self.shape[1], 1) * self.shape[1] == heads, "
                 "'the heads of the key and the value must divide those of the query')" },
    { "helper::require_heads(" HEADS_IN ", Tensor? mask)",
      .formula =
          "require(query.ndim == 4 and key.ndim == 4 and value.ndim == 4, "
          "'it takes tensors of 4 dimensions'); require_float(query);"
          "require_groups(key, query, 'the key'); require_groups(value, query, 'the value');"
          "require_sizes(key, [query.shape[0], key.shape[1], key.shape[2], query.shape[3]], "
          "'the key');"
          "require_sizes(value, [query.shape[0], value.shape[1], key.shape[2], value.shape[3]], "
          "'the value');"
          "require(not mask or mask.dtype == bool or mask.dtype == float32 or "
          "mask.dtype == query.dtype, 'the mask must be b8, f32 or of the type of the query')" },
    { "helper::attend(" HEADS_IN ", " SETTINGS ")", .layout = LAYOUT_OWN, .lower = lower_attend },
    { "helper::attend_backward(" HEADS_IN ", " SETTINGS
      ", Tensor grad, Tensor logsumexp, Tensor mean)",
      .layout = LAYOUT_OWN, .lower = lower_attend_backward },

    /* From and to a head for each of the query's. */
    { "helper::for_each_head(Tensor self, Tensor query)",
      .formula = "group = query.shape[1] // torch.sym_max(self.shape[1], 1);"
                 "each = expand(unsqueeze(widen(self), 2), "
                 "replace(self.shape, 1, [self.shape[1], group]));"
                 "reshape(each, replace(self.shape, 1, [query.shape[1]]))" },
    { "helper::sum_of_heads(Tensor each, Tensor self)", .layout = LAYOUT_OWN,
      .formula = "x = transpose(each, 1, 2); heads = self.shape[1];"
                 "groups = replace(x.shape, 2, [heads, x.shape[2] // torch.sym_max(heads, 1)]);"
                 "total = x if equals(each.shape, self.shape) else sum(reshape(x, groups), [3]);"
                 "transpose(soften(total, self.dtype), 1, 2)" },
    { "helper::row_means(Tensor grad, Tensor out)",
      .formula = "sum(widen(grad) * widen(out), [3], True)" },

    /* This alone stores all the scores, as its result may be as large. */
    { "helper::mask_gradient(" HEADS_IN ", " SETTINGS ", Tensor grad, Any result)",
      .formula =
          "products = matmul(widen(query), transpose(for_each_head(key, query), 2, 3));"
          "scores = products * given(scale, 1 / math.sqrt(query.shape[3])) + attn_mask;"
          "weights = exp(scores - unsqueeze(result[1], 3));"
          "slopes = matmul(widen(grad), transpose(for_each_head(value, query), 2, 3));"
          "(tril(weights) if is_causal else weights) * (slopes - row_means(grad, result[0]))" },

    { FUSED "(" HEADS_IN ", float dropout_p=0.0, bool is_causal=False, " FUSED_KEYWORDS ")",
      .layout = LAYOUT_OWN, .saves_statistics = true,
      .formula = NO_DROPOUT
      "both = attend(query, key, value, attn_mask, is_causal, scale);"
      "out = both[0];"
      "[laid_out_as(out, query) if equals(out.shape, query.shape) else out, squeeze(both[1], 3)]",
      .gradient =
          "all = " FUSED "_backward(grad[0], query, key, value, result[0], result[1], 0.0, "
          "is_causal, attn_mask=attn_mask, scale=scale);"
          "d_query = all[0]; d_key = all[1]; d_value = all[2]; d_attn_mask = "
          "mask_gradient(query, key, value, attn_mask, is_causal, scale, grad[0], result)" },
    { FUSED "_backward(Tensor grad_out, " HEADS_IN ", Tensor out, Tensor logsumexp, "
            "float dropout_p, bool is_causal, " FUSED_KEYWORDS ")",
      .layout = LAYOUT_OWN,
      .formula = NO_DROPOUT
      "require_heads(query, key, value, attn_mask); rows = part(query.shape, 0, 3);"
      "require_sizes(out, rows + [value.shape[3]], 'the output');"
      "require_sizes(grad_out, out.shape, 'the gradient');"
      "require_type(grad_out, query.dtype, 'the gradient');"
      "require_sizes(logsumexp, rows, 'the log-sum-exp');"
      "require_type(logsumexp, float32 if query.is_half else query.dtype, 'the log-sum-exp');"
      "all = attend_backward(query, key, value, attn_mask, is_causal, scale, grad_out, "
      "unsqueeze(logsumexp, 3), row_means(grad_out, out));"
      "[all[0], sum_of_heads(all[1], key), sum_of_heads(all[2], value)]" },

    /* If it does not, its result is contiguous. */
    { "helper::eager_fuses(" HEADS_IN ", Tensor? mask, bool grouped)",
      .formula = "(query.ndim == 3 or query.ndim == 4) and equals(key.shape, value.shape) and "
                 "equals(part(key.shape, 0, -2 - grouped), part(query.shape, 0, -2 - grouped)) and "
                 "equals([query.strides[-1], key.strides[-1], value.strides[-1]], [1, 1, 1]) and "
                 "(not mask or mask.ndim == 2 or mask.ndim == query.ndim)" },

    /* With the dimensions before the heads broadcast to `batch`, and merged. */
    { "helper::as_heads(Tensor self, SymInt[] batch, SymInt[] heads)", .layout = LAYOUT_OWN,
      .formula =
          "last = (heads or part(self.shape, -3, -2) or [1]) + part([1, 1] + self.shape, -2);"
          "x = self if equals(self.shape, batch + last) else expand(self, batch + last);"
          "x if len(batch) == 1 else reshape(x, [product(batch)] + last)" },
    { "scaled_dot_product_attention(" HEADS_IN ", Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, *, float? scale=None, bool enable_gqa=False)",
      .layout = LAYOUT_OWN, .effectful = true,
      .formula = NO_DROPOUT
      "require(query.ndim > 1 and key.ndim > 1 and value.ndim > 1, 'it takes matrices');"
      "k = replace(key.shape, -3, [1]) if enable_gqa else key.shape;"
      "v = replace(value.shape, -3, [1]) if enable_gqa else value.shape;"
      "outer = common_shape(part(query.shape, 0, -2), common_shape(part(k, 0, -2), part(v, 0, "
      "-2)));"
      "batch = part(outer, 0, -1); q = as_heads(query, batch, part(outer, -1));"
      "shape = outer + [query.shape[-2], value.shape[-1]];"
      "require(not attn_mask or attn_mask.ndim <= len(shape), 'the mask has too many dimensions');"
      "out = " FUSED "(q, as_heads(key, batch, []), as_heads(value, batch, []), 0.0, is_causal, "
      "attn_mask=attn_mask and as_heads(attn_mask, batch, []), scale=scale)[0];"
      "whole = out if len(batch) == 1 else reshape(out, shape);"
      "whole if eager_fuses(query, key, value, attn_mask, enable_gqa) else contiguous(whole)" },

    /* The fast paths of torch.nn's layers. Their masks hide the keys where they are not zero; type
     * 1 is by sequence and key. */
    { "helper::split_heads(Tensor self, int heads)",
      .formula = "transpose(unflatten(self, 2, [heads, self.shape[2] // heads]), 1, 2)" },
    { "_native_multi_head_attention(" HEADS_IN ", int embed_dim, int num_head, " PROJECTIONS
      ", Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, "
      "int? mask_type=None)",
      .formula =
          "require(query.ndim == 3 and num_head > 0, 'it takes a batch of sequences, and a head');"
          "require_sizes(key, query.shape, 'the key'); require_sizes(value, query.shape, 'the "
          "value');"
          "require_sizes(qkv_weight, [3 * embed_dim, embed_dim], 'the weight');"
          "all = chunk(linear(query, qkv_weight, qkv_bias), 3, 2) "
          "if equals([key, value], [query, query]) else "
          "each('linear', [query, key, value], chunk(qkv_weight, 3), chunk(qkv_bias, 3));"
          "h = each('split_heads', all, num_head);"
          "seen = mask and (view(mask, [mask.shape[0], 1, 1, mask.shape[1]]) "
          "if mask.ndim == 2 and mask_type == 1 else mask) == 0;"
          "scores = matmul(h[0] * (embed_dim // num_head) ** -0.5, transpose(h[1], 2, 3));"
          "weights = softmax(where(seen, scores, -inf) if mask else scores, 3);"
          "fused = scaled_dot_product_attention(h[0], h[1], h[2], seen);"
          "out = matmul(weights, h[2]) if need_weights else "
          "where(any(seen, -1, True), fused, nan) if mask else fused;"
          "[linear(flatten(transpose(out, 1, 2), 2), proj_weight, proj_bias), "
          "None if not need_weights else mean(weights, [1]) if average_attn_weights else "
          "weights]" },
    { "_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, " PROJECTIONS
      ", bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, "
      "Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, "
      "Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None)",
      .formula =
          "x = layer_norm(src, [embed_dim], norm_weight_1, norm_bias_1, eps) if norm_first else "
          "src;"
          "attended = _native_multi_head_attention(x, x, x, embed_dim, num_heads, qkv_weight, "
          "qkv_bias, proj_weight, proj_bias, mask, False, True, mask_type)[0] + src;"
          "y = layer_norm(attended, [embed_dim], norm_weight_2, norm_bias_2, eps) if norm_first "
          "else layer_norm(attended, [embed_dim], norm_weight_1, norm_bias_1, eps);"
          "hidden = linear(y, ffn_weight_1, ffn_bias_1);"
          "fed = linear(gelu(hidden) if use_gelu else relu(hidden), ffn_weight_2, ffn_bias_2);"
          "src if equals(src.numel, 0) else fed + attended if norm_first else "
          "layer_norm(fed + y, [embed_dim], norm_weight_2, norm_bias_2, eps)" },
    { 0 },
};
