#include "shared/cpu.h"

#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's builtin knows these two. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
           (ecx & bit_F16C);
}

static bool has_amx_bf16(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx >> 22 & 1);
}

#define IS_SUPPORTED_AS(name, builtin) \
    (strcmp(feature, name) == 0 && __builtin_cpu_supports(builtin))
#define IS_SUPPORTED(name) IS_SUPPORTED_AS(name, name)

bool cpu_has(const char *feature)
{
    return IS_SUPPORTED("sse2") || IS_SUPPORTED("avx") || IS_SUPPORTED("avx2") ||
           IS_SUPPORTED("fma") || IS_SUPPORTED("bmi2") || IS_SUPPORTED("avx512f") ||
           IS_SUPPORTED("avx512bw") || IS_SUPPORTED("avx512dq") || IS_SUPPORTED("avx512vl") ||
           IS_SUPPORTED_AS("avx512_bf16", "avx512bf16") ||
           IS_SUPPORTED_AS("avx512_vnni", "avx512vnni") ||
           (strcmp(feature, "amx_bf16") == 0 && has_amx_bf16()) ||
           (strcmp(feature, "f16c") == 0 && has_f16c());
}
#elif defined(__aarch64__)
bool cpu_has(const char *feature)
{
    return strcmp(feature, "asimd") == 0;
}
#else
bool cpu_has(const char *feature)
{
    (void)feature;
    return false;
}
#endif

const char *cpu_lacks(char *const *features, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!cpu_has(features[i]))
            return features[i];
    }
    return NULL;
}
