/* What release 0.1.0 stored must open in every later one. The files in tests/data/0.1.0 were
 * written by its programs, and are never made again:
 *
 *   model.json      `compilectl graph --json` of the model that assert_is_model describes
 *   model.artifact  `compilectl submit model.json --target sse2 -o`
 *   cache.tar.gz    the cache after that job; k.c with -DFACTOR=2, and twice with -DFACTOR=3;
 *                   p1.c to p3.c, whose prelude was precompiled; and broken.c, which failed
 */
#include "tests/support/caches.h"
#include "tests/support/graphs.h"
#include "tests/support/jobs.h"

#define RELEASED "tests/data/0.1.0/"
#define METADATA_HASH "lhyg2tihcv4ls754yddnoj3jyhots34kphi3rfonwrzco4mrtjw"
#define PRECOMPILED "cache/attachments/2dhp5tyfbuuvv2sk-1798916671763458/compiled-prelude.h.gch"

enum {
    ENTRIES = 9,
    JOBS = 8,
};

/* The numbers are eager PyTorch's for:
 *
 *   scores = (x - 1.5).clamp(0, math.inf) @ weight
 *   total += scores.sum(0)
 *   return scores.softmax(1), scores.argmax(1), scores.double().t()
 */
static void assert_is_model(struct sandbox *box, const compiled_program *program)
{
    float x[] = { 1, 2, 3, 6, 2, 1.5F }, weight[] = { 1, -0.5F, 0.25F, 2, -1, 0.5F };
    float total[] = { 10, 20 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 2, 3), TENSOR(DTYPE_F32, weight, 3, 2),
                                TENSOR(DTYPE_F32, total, 2) };
    const compiled_value *outputs = sandbox_outputs(box, program, NULL, inputs);
    assert_elements(outputs[0], 0.04208773, 0.95791227, 0.99719906, 0.00280093);
    assert_elements(outputs[1], 1, 0);
    assert_elements(outputs[2], -1.375, 4.625, 1.75, -1.25);
    assert_elements(inputs[2], 13.25, 20.5);
}

static void assert_explains_model(struct sandbox *box, const char *graph)
{
    const struct finished_program *explain = sandbox_ctl(box, "explain", graph, "softmax", NULL);
    assert_exits(explain, 0);
    assert_contains(explain->out, "model.py");
    assert_contains(explain->out, "head");
}

static void its_artifact_runs(void **state)
{
    struct sandbox *box = *state;
    assert_explains_model(box, RELEASED "model.artifact");
#ifndef __x86_64__
    skip();
#endif
    compiled_error error;
    compiled_program *program = compiled_program_open(RELEASED "model.artifact", &error);
    assert_ok(program, error);
    assert_is_model(box, sandbox_own(box, program, (GDestroyNotify)compiled_program_free));
}

static void its_document_compiles(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_is_model(
        box, sandbox_program(box, sandbox_run(box, "cat", RELEASED "model.json", NULL)->out));
    assert_explains_model(box, RELEASED "model.json");
}

static json_int_t reported(struct sandbox *box, const char *action, const char *name)
{
    return number_in(json_incref(sandbox_ctl_json(box, "cache", action, "--json", NULL)), name);
}

static size_t listed(struct sandbox *box, const char *action, const char *name)
{
    return json_array_size(
        json_object_get(sandbox_ctl_json(box, "cache", action, "--json", NULL), name));
}

static void assert_holds_what_it_stored(struct sandbox *box)
{
    assert_int_equal(listed(box, "list", "entries"), ENTRIES);
    assert_int_equal(reported(box, "verify", "checked"), ENTRIES);
    assert_true(sandbox_has(box, PRECOMPILED));
    assert_explains_model(box, METADATA_HASH);

    assert_int_equal(sandbox_status_number(box, "counters.damaged"), 0);
    assert_int_equal(sandbox_status_number(box, "counters.hits"), 1);
    assert_int_equal(sandbox_status_number(box, "counters.misses"), 6);
    assert_int_equal(sandbox_status_number(box, "counters.errors"), 1);
    assert_int_equal(listed(box, "recent", "jobs"), JOBS);
    assert_contains(sandbox_ctl(box, "why", "k.c", NULL)->out, "old: -DFACTOR=2");
}

static void its_cache_opens_whole(void **state)
{
    struct sandbox *box = *state;
    assert_exits(sandbox_run(box, "tar", "-xzf", RELEASED "cache.tar.gz", "--no-same-owner", "-C",
                             box->directory, NULL),
                 0);
    for (int start = 0; start < 2; start++) {
        sandbox_start(box, NULL);
        assert_holds_what_it_stored(box);
        sandbox_stop(box);
    }

    sandbox_start(box, NULL);
    assert_job_gives(submit_number(box, NULL, NULL, 1), 1);
    compiled_job *again = submit_number(box, NULL, NULL, 1);
    assert_job_gives(again, 1);
    assert_string_equal(compiled_job_source(again), "cache");
    assert_true(reported(box, "clear", "removed") > ENTRIES);
    assert_false(sandbox_has(box, PRECOMPILED));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(its_artifact_runs),
        sandbox_test(its_document_compiles),
        sandbox_test(its_cache_opens_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
