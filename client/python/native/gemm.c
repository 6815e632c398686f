/* An item is a tile of the result, whose sums stay in registers. The tiles of a column share a
 * panel: their part of `b`, copied row by row. `a` is read where it lies. */
#include "client/python/native/gemm.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <sys/param.h>

#define AVX512 __attribute__((target("avx512f")))
#define UNROLLED __attribute__((target("avx512f"), always_inline)) inline

enum {
    LANES = 16,
    TILE_ROWS = 6,
    TILE_VECTORS = 4, /* 24 of the 32 registers hold sums */
    TILE_COLUMNS = TILE_VECTORS * LANES,
    SUM_DEPTH = 192, /* terms that are summed in a register before they are added to the result */
    PANEL_DEPTH = 2 * SUM_DEPTH,
    FEW_ROWS = 36,                    /* which do not repay a copy of the rows of `b` */
    LEAST_WORK_OF_A_THREAD = 1 << 18, /* in multiplications */
    BAND_TILES = 64, /* in a column, so that their rows of `a` stay cached for the next column */
};

struct panel {
    __m512 rows[PANEL_DEPTH][TILE_VECTORS];
    int64_t depth, columns;
};

static int64_t ceil_div(int64_t count, int64_t size)
{
    return (count + size - 1) / size;
}

static __mmask16 first_lanes(int64_t count)
{
    return (__mmask16)((1U << MAX(0, MIN(count, LANES))) - 1);
}

static struct matrices from(struct matrices all, int64_t matrix, int64_t row, int64_t column)
{
    all.data += matrix * all.batch_stride + row * all.row_stride + column * all.column_stride;
    return all;
}

AVX512 static void pack_rows(struct panel *panel, const struct matrices *b)
{
    for (int64_t k = 0; k < panel->depth; k++) {
        for (int64_t j = 0; j < panel->columns; j += LANES)
            panel->rows[k][j / LANES] = _mm512_maskz_loadu_ps(first_lanes(panel->columns - j),
                                                              b->data + k * b->row_stride + j);
    }
}

/* Four rounds of interleaving the first half of the rows with the second. */
static UNROLLED void transpose(__m512 square[LANES])
{
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(LANES / 2));
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        __m512 next[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            next[i] = _mm512_permutex2var_ps(square[i / 2], i % 2 ? high : low,
                                             square[i / 2 + LANES / 2]);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            square[i] = next[i];
    }
}

/* Lanes past the last column repeat it. Their sums are never stored. */
AVX512 static void pack_columns(struct panel *panel, const struct matrices *b)
{
    for (int64_t j = 0; j < panel->columns; j += LANES) {
        const float *columns[LANES];
        for (int i = 0; i < LANES; i++)
            columns[i] = b->data + MIN(j + i, panel->columns - 1) * b->column_stride;
        for (int64_t k = 0, depth = panel->depth; k < depth; k += LANES) {
            __m512 square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                square[i] = _mm512_maskz_loadu_ps(first_lanes(depth - k), columns[i] + k);
            transpose(square);
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++)
                panel->rows[k + i][j / LANES] = square[i];
        }
    }
}

/* What a tile fetches from memory as it works, for the next column of tiles. Each term fetches a
 * cache line of one vector's width, or of every vector's. */
struct lines {
    const float *first;
    int64_t term_stride, square_stride; /* a square has LANES terms */
    int64_t vector_stride;              /* 0 for one vector */
};

/* Tiles share the vectors out, unless they are too few. */
static struct lines lines_of(struct matrices b, int64_t tile, int64_t tiles)
{
    int64_t vector_stride = LANES * b.column_stride;
    bool by_rows = b.column_stride == 1, shares = tiles >= TILE_VECTORS;
    return (struct lines){
        .first = b.data + (shares ? tile % TILE_VECTORS * vector_stride : 0),
        .term_stride = by_rows ? b.row_stride : b.column_stride,
        .square_stride = by_rows ? LANES * b.row_stride : LANES,
        .vector_stride = shares ? 0 : vector_stride,
    };
}

static UNROLLED void prefetch(const struct lines *lines, uint64_t term)
{
    const float *line =
        lines->first + term % LANES * lines->term_stride + term / LANES * lines->square_stride;
    _mm_prefetch(line, _MM_HINT_T1);
    if (!lines->vector_stride)
        return;
#pragma GCC unroll 4
    for (int j = 1; j < TILE_VECTORS; j++)
        _mm_prefetch(line + j * lines->vector_stride, _MM_HINT_T1);
}

/* Those of a large product have left the cache since the last terms were added to them. */
static UNROLLED void prefetch_results(const struct matrices *out, int rows, int vectors)
{
#pragma GCC unroll 24
    for (int64_t i = 0; i < (int64_t)rows * vectors; i++)
        _mm_prefetch(out->data + i / vectors * out->row_stride + i % vectors * LANES, _MM_HINT_T1);
}

struct tile {
    struct matrices a, b, out; /* the rows of `b` are whole vectors */
    int64_t rows, depth, columns;
    bool adds;
    struct lines ahead;
};

/* `rows` and `vectors` are constants in each copy. */
static UNROLLED void multiply_fixed(const struct tile *tile, int rows, int vectors)
{
    __m512 sums[TILE_ROWS][TILE_VECTORS] = { 0 };
    const float *a = tile->a.data, *b = tile->b.data;
    const struct lines ahead = tile->ahead;
    prefetch_results(&tile->out, rows, vectors);
    for (int64_t k = 0; k < tile->depth; k++, a += tile->a.column_stride, b += tile->b.row_stride) {
        prefetch(&ahead, k);
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            __m512 factor = _mm512_set1_ps(a[i * tile->a.row_stride]);
#pragma GCC unroll 4
            for (int j = 0; j < vectors; j++)
                sums[i][j] =
                    _mm512_fmadd_ps(factor, _mm512_loadu_ps(b + (int64_t)j * LANES), sums[i][j]);
        }
    }
    const struct tile copy = *tile; /* which no store can change */
    __mmask16 last = first_lanes(tile->columns - (int64_t)(vectors - 1) * LANES);
#pragma GCC unroll 6
    for (int i = 0; i < rows; i++) {
#pragma GCC unroll 4
        for (int j = 0; j < vectors; j++) {
            float *out = copy.out.data + i * copy.out.row_stride + (int64_t)j * LANES;
            __mmask16 lanes = j == vectors - 1 ? last : first_lanes(LANES);
            __m512 sum = sums[i][j];
            if (copy.adds)
                sum = _mm512_add_ps(sum, _mm512_maskz_loadu_ps(lanes, out));
            _mm512_mask_storeu_ps(out, lanes, sum);
        }
    }
}

static UNROLLED void multiply_rows(const struct tile *tile, int rows)
{
#pragma GCC unroll 4
    for (int vectors = 1; vectors <= TILE_VECTORS; vectors++) {
        if (vectors == ceil_div(tile->columns, LANES))
            multiply_fixed(tile, rows, vectors);
    }
}

AVX512 static void multiply(const struct tile *tile)
{
#pragma GCC unroll 6
    for (int rows = 1; rows <= TILE_ROWS; rows++) {
        if (rows == tile->rows)
            multiply_rows(tile, rows);
    }
}

/* Items go by matrix, then by band of rows, then by column of tiles, and then down that column. */
struct grid {
    int64_t bands, columns, height;
    int64_t sum_depth, panel_depth;
    bool in_place; /* whole vectors of `b` are read where they lie */
};

/* Sums are divided much as MKL divides them on these processors, so most round as eager's do. */
static struct grid grid_of(const struct gemm *gemm)
{
    int64_t tiles = ceil_div(gemm->rows, TILE_ROWS), bands = ceil_div(tiles, BAND_TILES);
    bool halves = gemm->depth > SUM_DEPTH && gemm->depth < PANEL_DEPTH;
    int64_t sum_depth = halves ? ceil_div(gemm->depth, 2) : SUM_DEPTH;
    bool in_place = gemm->b.column_stride == 1 && gemm->rows <= FEW_ROWS;
    return (struct grid){
        .bands = bands,
        .columns = ceil_div(gemm->columns, TILE_COLUMNS),
        .height = ceil_div(tiles, bands),
        .sum_depth = sum_depth,
        .panel_depth = in_place ? sum_depth : PANEL_DEPTH,
        .in_place = in_place,
    };
}

/* Adds a panel's worth of terms, from `k` on, to `count` tiles of one column. */
static void run_column(const struct gemm *gemm, const struct grid *grid, int64_t item,
                       int64_t count, int64_t k)
{
    int64_t band = item / grid->height / grid->columns, matrix = band / grid->bands;
    int64_t column = item / grid->height % grid->columns * TILE_COLUMNS;
    int64_t row = (band % grid->bands * grid->height + item % grid->height) * TILE_ROWS;
    struct matrices b = from(gemm->b, matrix, k, column);

    struct panel panel;
    panel.columns = MIN(TILE_COLUMNS, gemm->columns - column);
    panel.depth = MIN(grid->panel_depth, gemm->depth - k);
    struct matrices rows = b;
    if (!grid->in_place || panel.columns < TILE_COLUMNS) {
        (b.column_stride == 1 ? pack_rows : pack_columns)(&panel, &b);
        rows = (struct matrices){ (float *)panel.rows, 0, TILE_COLUMNS, 1 };
    }

    for (int64_t done = 0; done < panel.depth; done += grid->sum_depth) {
        for (int64_t i = 0, top = row; i < count && top < gemm->rows; i++, top += TILE_ROWS) {
            multiply(&(struct tile){
                .a = from(gemm->a, matrix, top, k + done),
                .out = from(gemm->out, matrix, top, column),
                .b = from(rows, 0, done, 0),
                .rows = MIN(TILE_ROWS, gemm->rows - top),
                .depth = MIN(grid->sum_depth, panel.depth - done),
                .columns = panel.columns,
                .adds = gemm->adds || k + done > 0,
                .ahead = lines_of(from(b, 0, done, TILE_COLUMNS), i, count),
            });
        }
    }
}

static void run_items(int64_t begin, int64_t end, void *context)
{
    const struct gemm *gemm = context;
    struct grid grid = grid_of(gemm);
    for (int64_t k = 0; k < gemm->depth; k += grid.panel_depth) {
        for (int64_t item = begin, count; item < end; item += count) {
            count = MIN(grid.height - item % grid.height, end - item);
            run_column(gemm, &grid, item, count, k);
        }
    }
}

bool gemm_multiply(const struct aten *aten, struct gemm *gemm)
{
    bool has_lines = gemm->b.row_stride == 1 || gemm->b.column_stride == 1;
    if (!__builtin_cpu_supports("avx512f") || !has_lines || gemm->out.column_stride != 1)
        return false;
    struct grid grid = grid_of(gemm);
    int64_t items = gemm->batch * grid.bands * grid.columns * grid.height;
    int64_t grain = ceil_div(LEAST_WORK_OF_A_THREAD, gemm->depth * TILE_ROWS * TILE_COLUMNS);
    return aten->parallel_for(0, items, aten->forked ? items : grain, run_items, gemm) == 0;
}

#else

bool gemm_multiply(const struct aten *aten, struct gemm *gemm)
{
    (void)aten, (void)gemm;
    return false;
}

#endif
