/* The shape of what is generated: which kernels there are, and what each reads and writes. */
#include "daemon/graph/compile.h"
#include "daemon/graph/cpu/target.h"
#include "shared/scope.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

#define ATEN "torch.ops.aten."
#define M "\"f32[512, 2048]\""

static int free_graph(void **state)
{
    graph_free(*state);
    *state = NULL;
    return 0;
}

/* `statements` has one on each line. The plan lasts until the next call. */
static const Pb__Plan *compile_for(void **state, const char *target, const char *parameters,
                                   const char *statements)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "def forward(self, %s):\n%s", parameters, statements);
    g_string_replace(text, "\n", "\n    ", 0);
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    spec.text = (ProtobufCBinaryData){ text->len, (uint8_t *)text->str };

    struct error err = { 0 };
    free_graph(state);
    *state = graph_prepare(&spec, GRAPH_TO_COMPILE, &err);
    const Pb__Plan *plan =
        *state ? graph_compile(*state, &target_find(target, NULL)->backend, &err) : NULL;
    assert_ok(plan, err);
    return plan;
}

static const Pb__Plan *compile(void **state, const char *parameters, const char *statements)
{
    return compile_for(state, "avx512", parameters, statements);
}

/* For this target, products of bf16 are host ops. */
static const Pb__Plan *compile_for_amx(void **state, const char *parameters, const char *statements)
{
    return compile_for(state, "avx512_amx", parameters, statements);
}

/* "2>1" is a kernel with two reads and one write; "host" is a host op. */
static void assert_steps(const Pb__Plan *plan, const char *expected)
{
    g_autoptr(GString) steps = g_string_new(NULL);
    for (size_t i = 0; i < plan->n_steps; i++) {
        const Pb__Step__Call *call = plan->steps[i]->call;
        if (call)
            g_string_append_printf(steps, "%zu>%zu ", call->n_reads, call->n_writes);
        else if (plan->steps[i]->host)
            g_string_append(steps, "host ");
    }
    assert_string_equal(g_strchomp(steps->str), expected);
}

static size_t uses_in_kernels(const Pb__Plan *plan, const char *word)
{
    g_auto(GStrv) pieces = g_strsplit(strstr(plan->units[0], "\nint fused_"), word, 0);
    return g_strv_length(pieces) - 1;
}

static void a_million_elements_use_whole_vectors_and_many_items(void **state)
{
    static const char *const widths[][2] = { { "avx512", "load_f32x16(" },
                                             { "avx2", "load_f32x8(" },
                                             { "neon", "load_f32x4(" } };
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        const Pb__Plan *plan = compile_for(state, widths[i][0], "x: " M,
                                           "y = " ATEN "sin.default(x)\n"
                                           "z = " ATEN "add.Tensor(y, 1)\n"
                                           "return (z,)");
        assert_steps(plan, "1>1");
        assert_int_equal(uses_in_kernels(plan, widths[i][1]), 1);
        assert_true(plan->scalars[plan->steps[0]->call->items]->integer >= 256);
        assert_string_equal(plan->kernels[0]->symbol, "fused_sin_add_0");
        assert_null(strstr(plan->units[0], "#include"));
    }
}

static void softmax_is_one_kernel_with_one_exp(void **state)
{
    const Pb__Plan *plan = compile(state, "x: " M,
                                   "y = " ATEN "_softmax.default(x, -1, False)\n"
                                   "return (y,)");
    assert_steps(plan, "1>1");
    assert_int_equal(uses_in_kernels(plan, "exp_f32x16("), 1);
}

static void row_and_column_sums_share_their_reads(void **state)
{
    assert_steps(compile(state, "x: " M ", y: " M,
                         "p = " ATEN "mul.Tensor(x, y)\n"
                         "rows = " ATEN "sum.dim_IntList(p, [1], True)\n"
                         "columns = " ATEN "sum.dim_IntList(p, [0])\n"
                         "z = " ATEN "sub.Tensor(x, rows)\n"
                         "return (z, columns)"),
                 "2>2 1>1");
}

static void a_group_norm_fuses_through_its_reshapes(void **state)
{
    assert_steps(compile(state, "x: \"f32[8, 32, 7, 7]\", w: \"f32[32, 1, 1]\"",
                         "groups = " ATEN "view.default(x, [8, 4, 392])\n"
                         "mean = " ATEN "mean.dim(groups, [2], True)\n"
                         "centred = " ATEN "sub.Tensor(groups, mean)\n"
                         "image = " ATEN "view.default(centred, [8, 32, 7, 7])\n"
                         "y = " ATEN "mul.Tensor(image, w)\n"
                         "return (y,)"),
                 "2>1");
}

static void a_sum_of_at_most_one_element_is_not_divided(void **state)
{
    assert_steps(compile(state, "n: \"Sym(s0)\", x: \"f32[1, s0]\"",
                         "y = " ATEN "trace.default(x)\n"
                         "return (y,)"),
                 "1>1");
}

static void a_transposed_input_is_tiled(void **state)
{
    const Pb__Plan *plan = compile(state, "x: " M ", y: \"f32[2048, 512]\"",
                                   "t = " ATEN "permute.default(y, [1, 0])\n"
                                   "z = " ATEN "add.Tensor(x, t)\n"
                                   "return (z,)");
    assert_int_equal(uses_in_kernels(plan, "transpose_f32x16("), 1);
    assert_int_equal(uses_in_kernels(plan, "strided"), 0);
}

static void views_reach_the_host_and_the_caller_uncopied(void **state)
{
    assert_steps(compile_for_amx(state, "x: \"bf16[512, 2048]\"",
                                 "t = " ATEN "permute.default(x, [1, 0])\n"
                                 "y = " ATEN "mm.default(x, t)\n"
                                 "z = " ATEN "view.default(y, [-1])\n"
                                 "return (z,)"),
                 "host");
    assert_steps(compile_for_amx(state, "x: \"bf16[16, 16]\"",
                                 "flipped = " ATEN "flip.default(x, [1])\n"
                                 "y = " ATEN "mm.default(flipped, x)\n"
                                 "return (y,)"),
                 "1>1 host");
}

static void inputs_change_in_place_where_that_is_safe(void **state)
{
    assert_steps(compile(state, "p: " M ", m: " M ", g: " M,
                         "a = " ATEN "add_.Tensor(m, g)\n"
                         "b = " ATEN "sub_.Tensor(p, a)\n"
                         "return ()"),
                 "3>2");
    assert_steps(compile(state, "x: " M,
                         "flipped = " ATEN "flip.default(x, [0])\n"
                         "a = " ATEN "copy_.default(x, flipped)\n"
                         "return ()"),
                 "1>1 1>1");
    assert_steps(compile(state, "cache: " M ", at: \"i64[1]\", row: \"f32[1, 2048]\"",
                         "a = " ATEN "index_put_.default(cache, [at], row)\n"
                         "return ()"),
                 "2>1");
}

static void equal_kernels_are_built_once(void **state)
{
    const Pb__Plan *plan = compile_for_amx(state, "x: \"bf16[64, 64]\"",
                                           "a = " ATEN "tanh.default(x)\n"
                                           "b = " ATEN "mm.default(a, x)\n"
                                           "c = " ATEN "tanh.default(b)\n"
                                           "return (c,)");
    assert_steps(plan, "1>1 host 1>1");
    assert_int_equal(uses_in_kernels(plan, "int fused_"), 1);
    assert_int_equal(plan->steps[2]->origins[0], 3);
}

static void fusion_stays_inside_a_region(void **state)
{
    const Pb__Plan *plan = compile(state, "x: " M,
                                   "# Annotation: {'pp_stage': 0}\n"
                                   "a = " ATEN "neg.default(x)\n"
                                   "# Annotation: {'pp_stage': 1}\n"
                                   "b = " ATEN "abs.default(a)\n"
                                   "return (b,)");
    assert_steps(plan, "1>1 1>1");
    assert_true(plan->steps[0]->region == 0 && plan->steps[1]->region == 1);
}

static void each_line_leads_to_its_node(void **state)
{
    const Pb__Plan *plan = compile(state, "x: " M,
                                   "a = " ATEN "exp.default(x)\n"
                                   "b = " ATEN "sqrt.default(a)\n"
                                   "return (b,)");
    const Pb__Kernel *kernel = plan->kernels[0];
    g_auto(GStrv) lines = g_strsplit(plan->units[0], "\n", 0);
    assert_contains(lines[kernel->first_line - 1], kernel->symbol);
    assert_string_equal(lines[kernel->last_line - 1], "}");
    assert_int_equal(kernel->n_lines, 4);
    for (size_t i = 0; i < kernel->n_lines; i++) {
        static const char *const words[] = { "load_f32x16", "exp_f32x16", "sqrt_f32x16", "store_" };
        assert_contains(lines[kernel->lines[i]->line - 1], words[i]);
        assert_int_equal(plan->steps[0]->origins[kernel->lines[i]->origins[0]], 1 + i / 2);
    }
}

static void a_target_never_becomes_code(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct prim *x = trial_input(trial, DTYPE_F32, SHAPE(trial, 4), NULL);
    trial_node(trial, "ns.a(){}*/ #b\n.default", 0);
    trial_output(trial, prim_scalar(trial->program, SCALAR_NEG, x, NULL, NULL));
    assert_string_equal(trial_plan(trial, "avx2")->kernels[0]->symbol, "fused_ab_0");
}

static void large_graphs_have_bounded_kernels_in_several_units(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct prim *x = trial_input(trial, DTYPE_F32, SHAPE(trial, 8, 8), NULL);
    for (size_t i = 0; i < 30000; i++)
        x = prim_permute(trial->program, x, (const size_t[]){ 1, 0 });
    for (int64_t i = 0; i < 3000; i++)
        x = prim_scalar(trial->program, SCALAR_MAX, x,
                        prim_integer(trial->program, DTYPE_F32, prim_shape(x), i), NULL);
    trial_output(trial, x);
    const Pb__Plan *plan = trial_plan(trial, "avx2");
    assert_true(plan->n_units > 3);
    for (size_t i = 0; i < plan->n_kernels; i++)
        assert_in_range(plan->kernels[i]->last_line - plan->kernels[i]->first_line, 1, 500);
}

/* Only a large kernel interleaves its steps and writes past the caches. */
static void a_large_kernel_is_right_too(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct program *program = trial->program;
    struct shape shape = SHAPE(trial, 2048, 2048);
    struct prim *row = trial_input(trial, DTYPE_F64, SHAPE(trial, 2048), NULL);
    for (size_t i = 0; i < 2048; i++)
        trial_values(trial, row)[i] = i;
    struct prim *x = prim_scalar(program, SCALAR_ADD, prim_expand(program, row, shape),
                                 prim_cast(program, prim_iota(program, shape, 0), DTYPE_F64), NULL);
    for (size_t i = 0; i < 3; i++)
        x = prim_scalar(program, SCALAR_SQRT, prim_scalar(program, SCALAR_MUL, x, x, NULL), NULL,
                        NULL);
    trial_output(trial, x);

    const number *result = trial_run(trial, test_toolchains()).outputs[0];
    assert_true(uses_in_kernels(trial->plan, " stream_f64") > 1);
    for (size_t i = 0; i < 1 << 22; i++)
        if (result[i] != (i >> 11) + i % 2048)
            fail_msg("element %zu is %Lg", i, result[i]);
}

static void an_assignment_to_a_slice_touches_nothing_else(void **state)
{
    const Pb__Plan *plan = compile(state, "cache: \"f32[4, 512, 64]\", row: \"f32[64]\"",
                                   "head = " ATEN "select.int(cache, 0, 1)\n"
                                   "place = " ATEN "slice.Tensor(head, 0, 5, 6)\n"
                                   "written = " ATEN "copy_.default(place, row)\n"
                                   "return ()");
    assert_steps(plan, "1>1");
}

#define ASSIGN(name, row)                                                                   \
    name " = " ATEN "slice.Tensor(cache, 0, " #row ", " #row "1)\n" name "_written = " ATEN \
         "copy_.default(" name ", row)\n"

static void a_cache_is_changed_and_read_where_it_lies(void **state)
{
    // clang-format off
    static const char statements[] =
        ASSIGN("a", 1) "y = " ATEN "mm.default(q, cache)\n"
        ASSIGN("b", 2) "z = " ATEN "mm.default(q, cache)\n"
        "return (y, z)";
    // clang-format on
    const Pb__Plan *plan =
        compile(state, "cache: " M ", row: \"f32[2048]\", q: \"f32[8, 512]\"", statements);
    assert_steps(plan, "1>1 2>1 1>1 2>1");
    assert_int_equal(plan->n_buffers, plan->n_inputs + plan->n_outputs);

    plan = compile_for_amx(
        state, "cache: \"bf16[512, 2048]\", row: \"bf16[2048]\", q: \"bf16[16, 512]\"", statements);
    assert_steps(plan, "1>1 host 1>1 host");
    assert_int_equal(plan->n_buffers, plan->n_inputs + plan->n_outputs);
}

static void rewrites_keep_every_result(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct program *program = trial->program;
    struct prim *x = trial_input(trial, DTYPE_F32, SHAPE(trial, 4), NULL);
    struct prim *constants[5];
    for (int i = 0; i < 5; i++)
        constants[i] = prim_integer(program, DTYPE_F32, prim_shape(x), i);

    assert_ptr_equal(prim_scalar(program, SCALAR_MUL, constants[1], x, NULL), x);
    assert_ptr_equal(prim_scalar(program, SCALAR_SUB, x, constants[0], NULL), x);
    assert_ptr_equal(prim_scalar(program, SCALAR_POW, x, constants[2], NULL),
                     prim_scalar(program, SCALAR_MUL, x, x, NULL));
    assert_int_equal(prim_scalar(program, SCALAR_DIV, x, constants[4], NULL)->op, SCALAR_MUL);

    /* These would change -0, a NaN, or the last bit. */
    assert_ptr_not_equal(prim_scalar(program, SCALAR_ADD, x, constants[0], NULL), x);
    assert_int_equal(prim_scalar(program, SCALAR_MUL, x, constants[0], NULL)->kind, PRIM_SCALAR);
    assert_int_equal(prim_scalar(program, SCALAR_DIV, x, constants[3], NULL)->op, SCALAR_DIV);
}

#define graph_test(test) cmocka_unit_test_teardown(test, free_graph)

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(a_million_elements_use_whole_vectors_and_many_items),
        graph_test(softmax_is_one_kernel_with_one_exp),
        graph_test(row_and_column_sums_share_their_reads),
        graph_test(a_group_norm_fuses_through_its_reshapes),
        graph_test(a_sum_of_at_most_one_element_is_not_divided),
        graph_test(a_transposed_input_is_tiled),
        graph_test(views_reach_the_host_and_the_caller_uncopied),
        graph_test(inputs_change_in_place_where_that_is_safe),
        graph_test(an_assignment_to_a_slice_touches_nothing_else),
        graph_test(a_cache_is_changed_and_read_where_it_lies),
        graph_test(equal_kernels_are_built_once),
        graph_test(fusion_stays_inside_a_region),
        graph_test(each_line_leads_to_its_node),
        cmocka_unit_test(a_target_never_becomes_code),
        cmocka_unit_test(large_graphs_have_bounded_kernels_in_several_units),
        cmocka_unit_test(a_large_kernel_is_right_too),
        cmocka_unit_test(rewrites_keep_every_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
