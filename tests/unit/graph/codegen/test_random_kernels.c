/* Generated code against the interpreter. COMPILED_TEST_SEEDS=FIRST-LAST runs a longer sweep. */
#include <stdlib.h>

#include "tests/support/prims.h"
#include "tests/support/support.h"

enum {
    OPERATIONS = 60
};

static void random_programs_match_the_interpreter(void **state)
{
    (void)state;
    char *range = getenv("COMPILED_TEST_SEEDS");
    uint32_t first = strtoul(range ? range : "1-9", &range, 10);
    uint32_t last = strtoul(range + 1, NULL, 10);
    size_t toolchain_count = 1;
    while (test_toolchains()[toolchain_count].target)
        toolchain_count++;

    for (uint32_t seed = first; seed <= last; seed++) {
        const struct toolchain *toolchain = &test_toolchains()[seed % toolchain_count];
        print_message("seed %u, %s\n", seed, toolchain->target);
        AUTO_TRIAL struct trial *trial = trial_new();
        trial_randomise(trial, seed, OPERATIONS);
        trial_check(trial, toolchain);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(random_programs_match_the_interpreter) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
