/* The algebra of sizes. A polynomial's terms are in graded lexicographic order, so its first term
 * leads in a long division and its constant comes last. */
#include "daemon/graph/ir/size_pool.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_TERMS = 512,
    MAX_FACTORS = 64,
};

struct term {
    int64_t coefficient;
    const struct size
        *monomial; /* a product without a constant, another operation, or null for 1 */
};

struct polynomial {
    struct size_pool *pool;
    size_t count;
    struct term terms[MAX_TERMS];
};

static const struct size *overflow(struct size_pool *pool)
{
    return size_fail(pool, ERR_INPUT, "a size overflows 64 bits");
}

static const struct size *division_by_zero(struct size_pool *pool)
{
    return size_fail(pool, ERR_INPUT, "a size is divided by zero");
}

static int64_t checked_sum(struct size_pool *pool, int64_t a, int64_t b)
{
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? overflow(pool)->value : sum;
}

static int64_t checked_product(struct size_pool *pool, int64_t a, int64_t b)
{
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? overflow(pool)->value : product;
}

/* The operands if `*size` is of that kind, and else the size alone. */
static const struct size *const *parts_of(const struct size *const *size, enum size_kind kind,
                                          size_t *count)
{
    bool compound = *size && (*size)->kind == kind;
    *count = compound ? (*size)->count : *size != NULL;
    return compound ? (*size)->operands : size;
}

static const struct size *join(enum size_kind kind, const struct size *const *parts, size_t count)
{
    if (count <= 1)
        return count == 1 ? parts[0] : NULL;
    return size_intern(kind, parts, count);
}

static struct term term_of(const struct size *size)
{
    if (size_is_constant(size))
        return (struct term){ size->value, NULL };
    if (size->kind == SIZE_MUL && size_is_constant(size->operands[0]))
        return (struct term){ size->operands[0]->value,
                              join(SIZE_MUL, size->operands + 1, size->count - 1) };
    return (struct term){ 1, size };
}

static const struct size *size_of_term(struct size_pool *pool, struct term term)
{
    if (term.coefficient == 1 && term.monomial)
        return term.monomial;
    size_t count;
    const struct size *const *factors = parts_of(&term.monomial, SIZE_MUL, &count);
    const struct size *operands[MAX_FACTORS + 1];
    operands[0] = size_constant(pool, term.coefficient);
    memcpy(operands + 1, factors, count * sizeof *factors);
    return join(SIZE_MUL, operands, count + 1);
}

static int compare_monomials(const struct size *a, const struct size *b)
{
    size_t a_count, b_count;
    const struct size *const *a_factors = parts_of(&a, SIZE_MUL, &a_count);
    const struct size *const *b_factors = parts_of(&b, SIZE_MUL, &b_count);
    if (a_count != b_count)
        return a_count > b_count ? -1 : 1;
    for (size_t i = 0; i < a_count; i++) {
        if (a_factors[i] != b_factors[i])
            return size_compare(a_factors[i], b_factors[i]);
    }
    return 0;
}

static void add_term(struct polynomial *sum, struct term term)
{
    size_t at = sum->count;
    int order = -1;
    while (at > 0 && (order = compare_monomials(sum->terms[at - 1].monomial, term.monomial)) > 0)
        at--;
    if (order == 0) {
        struct term *like = &sum->terms[at - 1];
        like->coefficient = checked_sum(sum->pool, like->coefficient, term.coefficient);
    } else if (sum->count == MAX_TERMS) {
        size_fail_too_long(sum->pool);
    } else {
        memmove(&sum->terms[at + 1], &sum->terms[at], (sum->count++ - at) * sizeof term);
        sum->terms[at] = term;
    }
}

static void clear(struct polynomial *polynomial, struct size_pool *pool)
{
    polynomial->pool = pool;
    polynomial->count = 0;
}

static void add_multiple(struct polynomial *sum, const struct size *size, int64_t multiple)
{
    size_t count;
    const struct size *const *terms = parts_of(&size, SIZE_ADD, &count);
    for (size_t i = 0; i < count; i++) {
        struct term term = term_of(terms[i]);
        term.coefficient = checked_product(sum->pool, term.coefficient, multiple);
        add_term(sum, term);
    }
}

static void expand(struct polynomial *polynomial, const struct size *size)
{
    clear(polynomial, size->pool);
    add_multiple(polynomial, size, 1);
}

static const struct size *collect(const struct polynomial *polynomial)
{
    const struct size *terms[MAX_TERMS];
    size_t count = 0;
    for (size_t i = 0; i < polynomial->count; i++) {
        if (polynomial->terms[i].coefficient != 0)
            terms[count++] = size_of_term(polynomial->pool, polynomial->terms[i]);
    }
    return count > 0 ? join(SIZE_ADD, terms, count) : size_constant(polynomial->pool, 0);
}

static const struct size *add_scaled(const struct size *a, const struct size *b, int64_t scale)
{
    struct size_pool *pool = a->pool;
    if (size_is(b, 0))
        return a;
    if (size_is_constant(a) && size_is_constant(b))
        return size_constant(pool,
                             checked_sum(pool, a->value, checked_product(pool, b->value, scale)));
    struct polynomial sum;
    expand(&sum, a);
    add_multiple(&sum, b, scale);
    return collect(&sum);
}

const struct size *size_add(const struct size *a, const struct size *b)
{
    return add_scaled(a, b, 1);
}

const struct size *size_sub(const struct size *a, const struct size *b)
{
    return add_scaled(a, b, -1);
}

const struct size *size_add_int(const struct size *a, int64_t b)
{
    return size_add(a, size_constant(a->pool, b));
}

const struct size *size_mul_int(const struct size *a, int64_t b)
{
    return b == 1 ? a : add_scaled(size_constant(a->pool, 0), a, b);
}

static struct term multiply_terms(struct size_pool *pool, struct term a, struct term b)
{
    size_t a_count, b_count;
    const struct size *const *a_factors = parts_of(&a.monomial, SIZE_MUL, &a_count);
    const struct size *const *b_factors = parts_of(&b.monomial, SIZE_MUL, &b_count);
    if (a_count + b_count > MAX_FACTORS)
        return term_of(size_fail_too_long(pool));

    const struct size *factors[MAX_FACTORS];
    for (size_t i = 0, j = 0; i + j < a_count + b_count;) {
        bool from_a =
            j == b_count || (i < a_count && size_compare(a_factors[i], b_factors[j]) <= 0);
        factors[i + j] = from_a ? a_factors[i] : b_factors[j];
        i += from_a;
        j += !from_a;
    }
    return (struct term){ checked_product(pool, a.coefficient, b.coefficient),
                          join(SIZE_MUL, factors, a_count + b_count) };
}

const struct size *size_mul(const struct size *a, const struct size *b)
{
    if (size_is_constant(a))
        return size_mul_int(b, a->value);
    if (size_is_constant(b))
        return size_mul_int(a, b->value);

    size_t a_count, b_count;
    const struct size *const *a_terms = parts_of(&a, SIZE_ADD, &a_count);
    const struct size *const *b_terms = parts_of(&b, SIZE_ADD, &b_count);
    if (a_count * b_count > MAX_TERMS)
        return size_fail_too_long(a->pool);
    struct polynomial product;
    clear(&product, a->pool);
    for (size_t i = 0; i < a_count; i++) {
        for (size_t j = 0; j < b_count; j++)
            add_term(&product, multiply_terms(a->pool, term_of(a_terms[i]), term_of(b_terms[j])));
    }
    return collect(&product);
}

const struct size *size_power(const struct size *base, unsigned exponent)
{
    return exponent > 0 ? size_mul(size_power(base, exponent - 1), base)
                        : size_constant(base->pool, 1);
}

const struct size *size_product(struct size_pool *pool, const struct size *const *sizes,
                                size_t count)
{
    const struct size *product = size_constant(pool, 1);
    for (size_t i = 0; i < count; i++)
        product = size_mul(product, sizes[i]);
    return product;
}

static bool divide_terms(struct term a, struct term b, struct term *quotient)
{
    if (b.coefficient == 0 || (a.coefficient == INT64_MIN && b.coefficient == -1) ||
        a.coefficient % b.coefficient != 0)
        return false;

    size_t a_count, b_count, matched = 0, count = 0;
    const struct size *const *a_factors = parts_of(&a.monomial, SIZE_MUL, &a_count);
    const struct size *const *b_factors = parts_of(&b.monomial, SIZE_MUL, &b_count);
    const struct size *factors[MAX_FACTORS];
    for (size_t i = 0; i < a_count; i++) {
        if (matched < b_count && a_factors[i] == b_factors[matched])
            matched++;
        else
            factors[count++] = a_factors[i];
    }
    if (matched < b_count)
        return false;
    *quotient = (struct term){ a.coefficient / b.coefficient, join(SIZE_MUL, factors, count) };
    return true;
}

static struct term leading_term(const struct size *size)
{
    return term_of(size->kind == SIZE_ADD ? size->operands[0] : size);
}

const struct size *size_divide_exactly(const struct size *a, const struct size *b)
{
    if (size_is(b, 0))
        return NULL;
    struct polynomial quotient;
    clear(&quotient, a->pool);
    for (size_t step = 0; !size_is(a, 0); step++) {
        struct term term;
        if (step == MAX_TERMS || !divide_terms(leading_term(a), leading_term(b), &term))
            return NULL;
        add_term(&quotient, term);
        a = size_sub(a, size_mul(size_of_term(a->pool, term), b));
    }
    return collect(&quotient);
}

/* Finds q and r with a == q * b + r, leaving in r what is no plain multiple of b. */
static const struct size *take_multiples(const struct size *a, const struct size *b,
                                         const struct size **rest)
{
    struct size_pool *pool = a->pool;
    const struct size *exact = size_is_constant(b) ? NULL : size_divide_exactly(a, b);
    if (exact || b->kind == SIZE_ADD) {
        *rest = exact ? size_constant(pool, 0) : a;
        return exact ? exact : size_constant(pool, 0);
    }

    struct polynomial remainder, quotient;
    expand(&remainder, a);
    clear(&quotient, pool);
    for (struct term *term = remainder.terms; term < remainder.terms + remainder.count; term++) {
        struct term part;
        if (divide_terms(*term, term_of(b), &part)) {
            add_term(&quotient, part);
            term->coefficient = 0;
        } else if (!term->monomial && size_is(b, -1)) {
            overflow(pool);
        } else if (!term->monomial && size_is_constant(b)) {
            int64_t truncated = term->coefficient % b->value;
            add_term(&quotient, (struct term){ floor_quotient(term->coefficient, b->value), NULL });
            term->coefficient =
                (truncated < 0) != (b->value < 0) ? truncated + b->value : truncated;
        }
    }
    *rest = collect(&remainder);
    return collect(&quotient);
}

static bool is_own_remainder(const struct size *a, const struct size *b)
{
    return size_is(a, 0) || (size_is_constant(a) && size_is_constant(b)) ||
           (a->low >= 0 && a->high < b->low);
}

static const struct size *operation(enum size_kind kind, const struct size *a, const struct size *b)
{
    return size_intern(kind, (const struct size *[]){ a, b }, 2);
}

/* The greatest divisor of `divisor` and of the coefficient of every term but the constant. */
static int64_t common_divisor(const struct polynomial *polynomial, int64_t divisor)
{
    for (size_t i = 0; i < polynomial->count && polynomial->terms[i].monomial; i++) {
        int64_t other = llabs(polynomial->terms[i].coefficient % divisor);
        while (other != 0) {
            int64_t remainder = divisor % other;
            divisor = other;
            other = remainder;
        }
    }
    return divisor;
}

static const struct size *floordiv_by_positive(const struct size *a, const struct size *b)
{
    struct polynomial terms;
    expand(&terms, a);
    int64_t common = common_divisor(&terms, b->value);
    if (common > 1) {
        for (size_t i = 0; i < terms.count; i++)
            terms.terms[i].coefficient = floor_quotient(terms.terms[i].coefficient, common);
        return size_floordiv(collect(&terms), size_constant(a->pool, b->value / common));
    }

    /* (x // c + k) // b is (x + k * c) // (c * b). */
    const struct size *inner = terms.count > 0 ? terms.terms[0].monomial : NULL;
    bool alone = terms.count == 1 || (terms.count == 2 && !terms.terms[1].monomial);
    if (alone && inner && terms.terms[0].coefficient == 1 && inner->kind == SIZE_FLOORDIV) {
        const struct size *c = inner->operands[1];
        if (size_is_constant(c) && c->value > 0 && c->value < INT32_MAX && b->value < INT32_MAX)
            return size_floordiv(size_add(inner->operands[0], size_mul(size_sub(a, inner), c)),
                                 size_mul(c, b));
    }
    return operation(SIZE_FLOORDIV, a, b);
}

const struct size *size_floordiv(const struct size *a, const struct size *b)
{
    if (size_is(b, 0))
        return division_by_zero(a->pool);
    const struct size *rest, *quotient = take_multiples(a, b, &rest);
    if (is_own_remainder(rest, b))
        return quotient;
    bool by_positive = size_is_constant(b) && b->value > 0;
    return size_add(quotient, by_positive ? floordiv_by_positive(rest, b)
                                          : operation(SIZE_FLOORDIV, rest, b));
}

const struct size *size_ceildiv(const struct size *a, const struct size *b)
{
    if (b->low >= 0 && a->low != INT64_MAX)
        return size_floordiv(size_add(a, size_add_int(b, -1)), b);
    return size_mul_int(size_floordiv(size_mul_int(a, -1), b), -1);
}

const struct size *size_mod(const struct size *a, const struct size *b)
{
    if (size_is(b, 0))
        return division_by_zero(a->pool);
    const struct size *rest;
    take_multiples(a, b, &rest);
    return is_own_remainder(rest, b) ? rest : operation(SIZE_MOD, rest, b);
}

static bool is_at_most(const struct size *a, const struct size *b)
{
    if (a->high <= b->low || a == b)
        return true;
    if (a->low > b->high || size_is_constant(a) || size_is_constant(b))
        return false;
    if (a->kind == SIZE_MINIMUM && (a->operands[0] == b || a->operands[1] == b))
        return true;
    if (b->kind == SIZE_MAXIMUM && (b->operands[0] == a || b->operands[1] == a))
        return true;
    return size_sub(a, b)->high <= 0;
}

static const struct size *extreme(enum size_kind kind, const struct size *a, const struct size *b)
{
    if (is_at_most(a, b))
        return kind == SIZE_MINIMUM ? a : b;
    if (is_at_most(b, a))
        return kind == SIZE_MINIMUM ? b : a;
    return size_compare(a, b) < 0 ? operation(kind, a, b) : operation(kind, b, a);
}

const struct size *size_min(const struct size *a, const struct size *b)
{
    return extreme(SIZE_MINIMUM, a, b);
}

const struct size *size_max(const struct size *a, const struct size *b)
{
    return extreme(SIZE_MAXIMUM, a, b);
}

/* Compares the terms that are added with those that are taken away. */
static const struct size *compare_with_zero(enum size_kind kind, const struct size *difference)
{
    struct polynomial added;
    expand(&added, difference);
    for (size_t i = 0; i < added.count; i++)
        added.terms[i].coefficient = MAX(added.terms[i].coefficient, 0);
    const struct size *left = collect(&added);
    return operation(kind, left, size_sub(left, difference));
}

const struct size *size_eq(const struct size *a, const struct size *b)
{
    if (a == b || a->high < b->low || b->high < a->low)
        return size_constant(a->pool, a == b);
    const struct size *difference = size_sub(a, b);
    if (difference->low > 0 || difference->high < 0)
        return size_constant(a->pool, 0);
    if (leading_term(difference).coefficient < 0)
        difference = size_mul_int(difference, -1);
    if (difference->low == 0 && difference->high == 1)
        return size_not(difference);
    if (difference->low == -1 && difference->high == 0)
        return size_add_int(difference, 1);
    return compare_with_zero(SIZE_EQ, difference);
}

const struct size *size_lt(const struct size *a, const struct size *b)
{
    if (a->high < b->low)
        return size_constant(a->pool, 1);
    if (is_at_most(b, a))
        return size_constant(a->pool, 0);
    const struct size *difference = size_sub(a, b);
    return difference->high < 0 ? size_constant(a->pool, 1)
                                : compare_with_zero(SIZE_LT, difference);
}

const struct size *size_not(const struct size *condition)
{
    return size_sub(size_constant(condition->pool, 1), condition);
}

const struct size *size_ne(const struct size *a, const struct size *b)
{
    return size_not(size_eq(a, b));
}

const struct size *size_le(const struct size *a, const struct size *b)
{
    return size_not(size_lt(b, a));
}

const struct size *size_select(const struct size *condition, const struct size *then,
                               const struct size *otherwise)
{
    if (size_is_constant(condition))
        return condition->value ? then : otherwise;
    return size_add(otherwise, size_mul(condition, size_sub(then, otherwise)));
}

const struct size *size_from_end(const struct size *index, const struct size *length)
{
    const struct size *zero = size_constant(index->pool, 0);
    return size_select(size_lt(index, zero), size_add(index, length), index);
}

const struct size *size_apply(enum size_kind kind, const struct size *a, const struct size *b)
{
    static const struct size *(*const functions[])(const struct size *, const struct size *) = {
        [SIZE_ADD] = size_add, [SIZE_MUL] = size_mul,     [SIZE_FLOORDIV] = size_floordiv,
        [SIZE_MOD] = size_mod, [SIZE_MINIMUM] = size_min, [SIZE_MAXIMUM] = size_max,
        [SIZE_EQ] = size_eq,   [SIZE_LT] = size_lt,
    };
    return functions[kind](a, b);
}

const struct size *size_substitute(struct size_pool *pool, const struct size *size,
                                   size_replacer *replace, void *context)
{
    if (size_is_constant(size))
        return size_constant(pool, size->value);
    if (size->kind == SIZE_SYMBOL)
        return replace(size, context);
    const struct size *result = size_substitute(pool, size->operands[0], replace, context);
    for (size_t i = 1; i < size->count; i++)
        result = size_apply(size->kind, result,
                            size_substitute(pool, size->operands[i], replace, context));
    return result;
}

const struct size *size_rescale(const struct size *count, size_t from, size_t to)
{
    return from >= to ? size_mul_int(count, from / to)
                      : size_floordiv(count, size_constant(count->pool, to / from));
}
