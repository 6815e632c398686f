#include "daemon/graph/ir/size_pool.h"

#include <inttypes.h>
#include <string.h>

enum {
    SMALL_CONSTANTS = 1024,
    MAX_WEIGHT = 1 << 16,
    MAX_DEPTH = 200,
};

struct entry {
    struct size size;
    unsigned depth;
    const char *text;
};

struct size_pool {
    struct arena *arena;
    GHashTable *entries; /* all but the symbols and the small constants */
    GHashTable *symbols_by_name;
    GPtrArray *symbols;
    const struct size *small[SMALL_CONSTANTS];
    uint32_t count;
    enum error_code fault_code;
    const char *fault;
};

static struct entry *entry_of(const struct size *size)
{
    return (struct entry *)size;
}

static guint size_hash(const void *key)
{
    const struct size *size = key;
    guint hash = size->kind + g_int64_hash(&size->value);
    for (size_t i = 0; i < size->count; i++)
        hash = hash * 1000003 + size->operands[i]->id;
    return hash;
}

static gboolean size_equal(const void *left, const void *right)
{
    const struct size *a = left, *b = right;
    return a->kind == b->kind && a->value == b->value && a->count == b->count &&
           (a->count == 0 || memcmp(a->operands, b->operands, a->count * sizeof *a->operands) == 0);
}

struct size_pool *size_pool_new(struct arena *arena)
{
    struct size_pool *pool = ARENA_NEW(arena, struct size_pool, 1);
    pool->arena = arena;
    pool->entries = arena_table(arena, size_hash, size_equal);
    pool->symbols_by_name = arena_table(arena, g_str_hash, g_str_equal);
    pool->symbols = arena_list(arena);
    return pool;
}

size_t size_pool_count(const struct size_pool *pool)
{
    return pool->count;
}

size_t size_pool_symbol_count(const struct size_pool *pool)
{
    return pool->symbols->len;
}

const struct size *size_pool_symbol(const struct size_pool *pool, size_t number)
{
    return pool->symbols->pdata[number];
}

bool size_pool_check(const struct size_pool *pool, struct error *err)
{
    return !pool->fault || error_set(err, pool->fault_code, "%s", pool->fault);
}

const struct size *size_fail(struct size_pool *pool, enum error_code code, const char *fault)
{
    if (!pool->fault) {
        pool->fault_code = code;
        pool->fault = fault;
    }
    return size_constant(pool, 1);
}

const struct size *size_fail_too_long(struct size_pool *pool)
{
    return size_fail(pool, ERR_LIMIT, "a symbolic size is too long");
}

static struct size *add_entry(struct size_pool *pool, struct size size)
{
    struct entry *entry = ARENA_NEW(pool->arena, struct entry, 1);
    entry->size = size;
    entry->size.pool = pool;
    entry->size.id = pool->count++;
    return &entry->size;
}

const struct size *size_constant(struct size_pool *pool, int64_t value)
{
    struct size key = {
        .kind = SIZE_CONSTANT, .value = value, .low = value, .high = value, .weight = 1
    };
    if (value >= 0 && value < SMALL_CONSTANTS) {
        if (!pool->small[value])
            pool->small[value] = add_entry(pool, key);
        return pool->small[value];
    }
    struct size *size = g_hash_table_lookup(pool->entries, &key);
    if (!size) {
        size = add_entry(pool, key);
        g_hash_table_add(pool->entries, size);
    }
    return size;
}

const struct size *size_find_symbol(const struct size_pool *pool, const char *name)
{
    return g_hash_table_lookup(pool->symbols_by_name, name);
}

const struct size *size_symbol(struct size_pool *pool, const char *name)
{
    const struct size *found = size_find_symbol(pool, name);
    if (found)
        return found;

    char *copy = arena_strndup(pool->arena, name, strlen(name));
    bool backed = name[0] == 's' && name[1] && !name[1 + strspn(name + 1, "0123456789")];
    struct size *symbol = add_entry(pool, (struct size){ .kind = SIZE_SYMBOL,
                                                         .value = pool->symbols->len,
                                                         .name = copy,
                                                         .unbacked = !backed,
                                                         .low = INT64_MIN,
                                                         .high = INT64_MAX,
                                                         .weight = 1 });
    g_ptr_array_add(pool->symbols, symbol);
    g_hash_table_insert(pool->symbols_by_name, copy, symbol);
    return symbol;
}

const struct size *size_fresh_symbol(struct size_pool *pool)
{
    char name[32];
    size_t number = pool->symbols->len;
    do
        g_snprintf(name, sizeof name, "u%zu", number++);
    while (size_find_symbol(pool, name));
    return size_symbol(pool, name);
}

void size_assume_nonnegative(const struct size *symbol)
{
    entry_of(symbol)->size.low = 0;
}

int64_t floor_quotient(int64_t a, int64_t b)
{
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* In bounds, the least and greatest integers stand for the infinities. */
struct bounds {
    int64_t low, high;
};

static int64_t add_bound(int64_t a, int64_t b, int64_t infinity)
{
    int64_t sum;
    return a == infinity || b == infinity || __builtin_add_overflow(a, b, &sum) ? infinity : sum;
}

static int64_t multiply_bound(int64_t a, int64_t b)
{
    int64_t product;
    if (a == 0 || b == 0)
        return 0;
    bool infinite = a == INT64_MIN || a == INT64_MAX || b == INT64_MIN || b == INT64_MAX;
    if (infinite || __builtin_mul_overflow(a, b, &product))
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return product;
}

static struct bounds product_bounds(struct bounds a, struct bounds b)
{
    int64_t p = multiply_bound(a.low, b.low), q = multiply_bound(a.low, b.high);
    int64_t r = multiply_bound(a.high, b.low), s = multiply_bound(a.high, b.high);
    return (struct bounds){ MIN(MIN(p, q), MIN(r, s)), MAX(MAX(p, q), MAX(r, s)) };
}

static struct bounds quotient_bounds(struct bounds a, struct bounds b)
{
    struct bounds result = { INT64_MIN, INT64_MAX };
    if (b.low < 0)
        return result;
    int64_t least = MAX(b.low, 1), greatest = MAX(b.high, 1);
    if (a.low != INT64_MIN)
        result.low = floor_quotient(a.low, a.low < 0 ? least : greatest);
    if (a.high != INT64_MAX)
        result.high = floor_quotient(a.high, a.high < 0 ? greatest : least);
    return result;
}

static struct bounds combine_bounds(enum size_kind kind, struct bounds a, struct bounds b)
{
    switch (kind) {
    case SIZE_ADD:
        return (struct bounds){ add_bound(a.low, b.low, INT64_MIN),
                                add_bound(a.high, b.high, INT64_MAX) };
    case SIZE_MUL:
        return product_bounds(a, b);
    case SIZE_FLOORDIV:
        return quotient_bounds(a, b);
    case SIZE_MOD:
        return (struct bounds){ MIN(b.low, 0),
                                b.high == INT64_MAX ? INT64_MAX : MAX(b.high, 1) - 1 };
    case SIZE_MINIMUM:
        return (struct bounds){ MIN(a.low, b.low), MIN(a.high, b.high) };
    case SIZE_MAXIMUM:
        return (struct bounds){ MAX(a.low, b.low), MAX(a.high, b.high) };
    default:
        return (struct bounds){ 0, 1 };
    }
}

const struct size *size_intern(enum size_kind kind, const struct size *const *operands,
                               size_t count)
{
    struct size_pool *pool = operands[0]->pool;
    struct size key = { .kind = kind, .count = count, .operands = operands, .weight = 1 };
    const struct size *found = g_hash_table_lookup(pool->entries, &key);
    if (found)
        return found;

    unsigned depth = 0;
    struct bounds bounds = { 0 };
    for (size_t i = 0; i < count; i++) {
        struct bounds each = { operands[i]->low, operands[i]->high };
        bounds = i == 0 ? each : combine_bounds(kind, bounds, each);
        depth = MAX(depth, entry_of(operands[i])->depth + 1);
        key.weight += operands[i]->weight;
        key.unbacked |= operands[i]->unbacked;
    }
    if (depth > MAX_DEPTH || key.weight > MAX_WEIGHT)
        return size_fail_too_long(pool);

    key.low = bounds.low;
    key.high = bounds.high;
    key.operands = arena_copy(pool->arena, operands, count * sizeof *operands);
    struct size *size = add_entry(pool, key);
    entry_of(size)->depth = depth;
    g_hash_table_add(pool->entries, size);
    return size;
}

int size_compare(const struct size *a, const struct size *b)
{
    if (a == b)
        return 0;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    for (size_t i = 0; i < a->count; i++) {
        if (a->operands[i] != b->operands[i])
            return size_compare(a->operands[i], b->operands[i]);
    }
    return a->value < b->value ? -1 : 1;
}

static void write_operand(GString *text, const struct size *size)
{
    bool loose = size->kind == SIZE_ADD || size->kind == SIZE_MUL;
    g_string_append_printf(text, loose ? "(%s)" : "%s", size_text(size));
}

static void write_sum(GString *text, const struct size *sum)
{
    for (size_t i = 0; i < sum->count; i++) {
        const char *term = size_text(sum->operands[i]);
        if (i > 0)
            g_string_append(text, *term == '-' ? " - " : " + ");
        g_string_append(text, term + (i > 0 && *term == '-'));
    }
}

static void write_product(GString *text, const struct size *product)
{
    size_t first = size_is(product->operands[0], -1);
    g_string_append(text, first ? "-" : "");
    for (size_t i = first; i < product->count; i++)
        g_string_append_printf(text, "%s%s", i > first ? "*" : "", size_text(product->operands[i]));
}

static void write_size(GString *text, const struct size *size)
{
    static const char *const functions[] = {
        [SIZE_MOD] = "Mod", [SIZE_MINIMUM] = "Min", [SIZE_MAXIMUM] = "Max",
        [SIZE_EQ] = "Eq",   [SIZE_LT] = "Lt",
    };
    if (size->kind == SIZE_CONSTANT) {
        g_string_append_printf(text, "%" PRId64, size->value);
    } else if (size->kind == SIZE_SYMBOL) {
        g_string_append(text, size->name);
    } else if (size->kind == SIZE_ADD) {
        write_sum(text, size);
    } else if (size->kind == SIZE_MUL) {
        write_product(text, size);
    } else if (size->kind == SIZE_FLOORDIV) {
        g_string_append_c(text, '(');
        write_operand(text, size->operands[0]);
        g_string_append(text, "//");
        write_operand(text, size->operands[1]);
        g_string_append_c(text, ')');
    } else {
        g_string_append_printf(text, "%s(%s, %s)", functions[size->kind],
                               size_text(size->operands[0]), size_text(size->operands[1]));
    }
}

const char *size_text(const struct size *size)
{
    struct entry *entry = entry_of(size);
    if (!entry->text) {
        g_autoptr(GString) text = g_string_new(NULL);
        write_size(text, size);
        entry->text = arena_strndup(size->pool->arena, text->str, text->len);
    }
    return entry->text;
}
