/* The readers of a kernel's source: its tokens, prelude, outline, words and pragmas. */
#include "daemon/kernel/cc/pragmas.h"
#include "daemon/kernel/cc/source.h"
#include "daemon/kernel/cc/subset.h"
#include "daemon/kernel/cc/vocabulary.h"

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
        g_autoptr(Outline) outline = outline_new(source->tokens, is_cxx);
        g_assert(!outline || outline->functions->len <= outline->names->len);
        g_autoptr(GHashTable) callees =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        if (outline &&
            subset_accepts(source->tokens, outline, &(struct usage){ .callees = callees }))
            subset_has_plain_layout(source->tokens);
        g_free(vocabulary_of(source->body->str, is_cxx));
    }
    pragmas_end_within(source->body->str);
    return 0;
}
