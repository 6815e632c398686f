/* Measures all that a worker does before it knows a graph's hashes, at two sizes ten times apart.
 */
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/graph/canonical.h"
#include "daemon/graph/format/document.h"
#include "daemon/graph/prepare.h"
#include "shared/clock.h"
#include "shared/scope.h"

enum {
    SMALL = 5000,
    LARGE = 50000,
    REPEATS = 3,
};

#define PREFIX "[rank0]:V0102 11:31:13.710000 1368 torch/graph_compile.py:242] [__aot_graphs] "

static void write_layers(GString *text, unsigned nodes)
{
    g_string_append(text, PREFIX "def forward(self, x0: \"f32[s0, 64]\"");
    for (unsigned i = 0; i < nodes / 5; i++)
        g_string_append_printf(text, ", w%u: \"f32[64, 64]\"", i);
    g_string_append(text, "):\n");
    for (unsigned i = 0; i < nodes / 5; i++)
        g_string_append_printf(
            text,
            PREFIX
            "# Annotation: {'pp_stage': %u, 'layer': %u} File: m.py:1 in f, code: f(x)\n" PREFIX
            "a%u: \"f32[s0, 64]\" = torch.ops.aten.mm.default(x%u, w%u);  w%u = None\n" PREFIX
            "b%u: \"f32[s0, 64]\" = torch.ops.aten.silu.default(a%u);  a%u = None\n" PREFIX
            "c%u: \"f32[s0, 1]\" = torch.ops.aten.mean.dim(b%u, [-1], True)\n" PREFIX
            "x%u: \"f32[s0, 64]\" = torch.ops.aten.sub.Tensor(b%u, c%u)\n",
            i / 100, i, i, i, i, i, i, i, i, i, i, i + 1, i, i);
    g_string_append_printf(text, PREFIX "return (x%u,)\n", nodes / 5);
}

static void write_rows(GString *text, unsigned nodes)
{
    g_string_append_printf(text,
                           "def forward(self, x: \"f32[%u, 8]\"):\n"
                           "rows = torch.ops.aten.unbind.int(x)\n",
                           nodes / 2);
    for (unsigned i = 0; i < nodes / 2; i++)
        g_string_append_printf(text, "r%u = rows[%u]\n", i, i);
    for (unsigned i = 0; i < nodes / 2; i++)
        g_string_append_printf(text, "w%u = torch.ops.aten.add_.Tensor(r%u, 1)\n", i, i);
    g_string_append(text, "return (x,)\n");
}

static struct graph *prepare(const GString *text, enum graph_purpose purpose)
{
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    spec.text = (ProtobufCBinaryData){ text->len, (uint8_t *)text->str };
    struct error err;
    struct graph *graph = graph_prepare(&spec, purpose, &err);
    if (!graph) {
        fprintf(stderr, "%s\n", err.message);
        exit(EXIT_FAILURE);
    }
    return graph;
}

static void write_document(GString *text, unsigned nodes)
{
    write_layers(text, nodes);
    AUTO_GRAPH struct graph *graph = prepare(text, GRAPH_TO_PRINT);
    g_autofree char *document = document_write(graph);
    g_string_assign(text, document);
}

struct cost {
    double milliseconds, megabytes;
};

static double peak_megabytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss / 1024;
}

static struct cost read_once(const GString *text)
{
    double before = peak_megabytes();
    uint64_t start = clock_now_us();
    AUTO_GRAPH struct graph *graph = prepare(text, GRAPH_TO_COMPILE);
    g_autofree char *form = canonical_form(graph);
    struct digest hash = graph_hash(form);
    metadata_hash(graph, &hash);
    return (struct cost){ (double)(clock_now_us() - start) / 1000, peak_megabytes() - before };
}

/* Each read is in a new process, so that neither size finds its memory already faulted in. */
static struct cost best_cost(void (*write)(GString *, unsigned), unsigned nodes)
{
    g_autoptr(GString) text = g_string_new(NULL);
    write(text, nodes);
    malloc_trim(0);
    struct cost *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct cost best = { .milliseconds = G_MAXDOUBLE };
    for (int i = 0; i < REPEATS; i++) {
        pid_t child = shared == MAP_FAILED ? -1 : fork();
        if (child == 0) {
            *shared = read_once(text);
            _exit(EXIT_SUCCESS);
        }
        int status;
        if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
            exit(EXIT_FAILURE);
        best = shared->milliseconds < best.milliseconds ? *shared : best;
    }
    munmap(shared, sizeof *shared);
    return best;
}

int main(void)
{
    static const struct {
        const char *name;
        void (*write)(GString *, unsigned);
    } cases[] = {
        { "layers, from a log", write_layers },
        { "layers, from a document", write_document },
        { "a write to each row of an input", write_rows },
    };
    printf("%-34s %8d nodes %8d nodes  growth\n", "Read, check and hash a graph", SMALL, LARGE);
    fflush(stdout);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cost small = best_cost(cases[i].write, SMALL),
                    large = best_cost(cases[i].write, LARGE);
        printf("%-34s %11.1f ms %11.1f ms %6.1fx\n", cases[i].name, small.milliseconds,
               large.milliseconds, large.milliseconds / small.milliseconds);
        printf("%-34s %11.1f MB %11.1f MB %6.1fx\n", "", small.megabytes, large.megabytes,
               large.megabytes / small.megabytes);
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
