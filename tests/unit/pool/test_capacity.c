#include "daemon/pool/capacity.h"
#include "tests/support/support.h"

#define GIB (UINT64_C(1) << 30)

static unsigned affinity(struct sandbox *box)
{
    return capacity_cpus(sandbox_path(box, "nothing")).count;
}

static void assert_quota_applies(struct sandbox *box, unsigned quota)
{
    struct cpu_allowance cpus = capacity_cpus(box->directory);
    assert_int_equal(cpus.count, MIN(quota, affinity(box)));
    assert_string_equal(cpus.reason, quota < affinity(box) ? "cgroup CPU quota" : "CPU affinity");
}

static void the_tightest_ancestor_applies(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "proc/self/cgroup", "0::/user.slice/job\n");
    sandbox_write(box, "sys/fs/cgroup/user.slice/job/cpu.max", "max 100000\n");
    assert_quota_applies(box, UINT_MAX);
    sandbox_write(box, "sys/fs/cgroup/user.slice/job/cpu.max", "150000 100000\n");
    assert_quota_applies(box, 2);
    sandbox_write(box, "sys/fs/cgroup/user.slice/cpu.max", "5000 10000\n");
    assert_quota_applies(box, 1);
}

static void version_1_in_a_container(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/\n");
    sandbox_write(box, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    sandbox_write(box, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_quota_applies(box, UINT_MAX);
    sandbox_write(box, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    assert_quota_applies(box, 1);
}

static void free_memory_counts_the_page_cache(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "proc/meminfo", "MemFree: 1 kB\nMemAvailable:    8388608 kB\n");
    sandbox_write(box, "proc/self/cgroup", "0::/job\n");
    sandbox_write(box, "sys/fs/cgroup/job/memory.max", "max\n");
    assert_int_equal(capacity_free_memory(box->directory), 8 * GIB);

    sandbox_write(box, "sys/fs/cgroup/job/memory.max", "4294967296\n");
    sandbox_write(box, "sys/fs/cgroup/job/memory.current", "4294967296\n");
    sandbox_write(box, "sys/fs/cgroup/job/memory.stat",
                  "anon 1\ninactive_file 1073741824\nactive_file 2147483648\n");
    assert_int_equal(capacity_free_memory(box->directory), 3 * GIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(the_tightest_ancestor_applies),
        sandbox_test(version_1_in_a_container),
        sandbox_test(free_memory_counts_the_page_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
