/* A job that will make its batch be read twice weighs more. */
#include "daemon/cache/memo.h"
#include "daemon/kernel/cc/weight.h"
#include "proto/message.h"
#include "tests/support/support.h"

enum {
    COST = 5000
};

static const char warnings[] =
    "a.h: In instantiation of 'char narrow() [with T = int]':\n"
    "a.h:2:50:   required from 'char lib::wrapped(T, box<T, 2>) [with T = int]'\n"
    "k.cc:2:40:   required from here\n"
    "a.h:1:43: warning: overflow in conversion [-Woverflow]\n";

static Pb__Job job = PB__JOB__INIT;
static Pb__Task task = PB__TASK__INIT;

static struct unit *unit_of(struct sandbox *box, const char *header, const char *callee)
{
    const char *text =
        sandbox_printf(box, "#include <%s>\nint value() { return %s<int>(); }", header, callee);
    Pb__KernelSpec *spec = message_new(&pb__kernel_spec__descriptor);
    spec->language = PB__KERNEL_SPEC__LANGUAGE__CXX;
    MESSAGE_SET(spec, source, bytes_copy(text, strlen(text)));
    task.job = &job;
    return sandbox_own(box, unit_new(&task, spec), (GDestroyNotify)unit_free);
}

static void a_template_that_warned_adds_its_cost_under_the_same_prelude(void **state)
{
    struct sandbox *box = *state;
    memo_locate(box->directory);
    const struct unit *caller = unit_of(box, "a.h", "wrapped");
    uint32_t plain = weight_of(caller);
    weight_note_second_reading(caller, warnings, COST);
    assert_int_equal(weight_of(caller), plain + COST);
    assert_int_equal(weight_of(unit_of(box, "a.h", "quiet")), plain);
    assert_int_equal(weight_of(unit_of(box, "b.h", "wrapped")), plain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_template_that_warned_adds_its_cost_under_the_same_prelude),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
