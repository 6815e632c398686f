/* The readers of a kernel's source: its tokens, its prelude and its outline. */
#include "daemon/kernel/cc/outline.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t count_lines(const char *text, size_t size)
{
    size_t lines = 0;
    for (size_t i = 0; i < size; i++)
        lines += text[i] == '\n';
    return lines;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    spec.has_source = true;
    spec.source = (ProtobufCBinaryData){ size, (uint8_t *)data };
    g_autoptr(Witness) witness = witness_new(NULL);
    g_autoptr(Source) source = source_split(&spec, NULL, witness);
    if (!source)
        return 0;
    g_assert(count_lines(source->body->str, source->body->len) ==
             count_lines((const char *)data, size));
    for (int is_cxx = 0; is_cxx <= 1; is_cxx++) {
        spec.language = is_cxx ? PB__KERNEL_SPEC__LANGUAGE__CXX : PB__KERNEL_SPEC__LANGUAGE__C;
        g_autoptr(Outline) outline = outline_new(source, &spec);
        g_assert(!outline || outline->unmangled->len <= outline->names->len);
    }
    return 0;
}
