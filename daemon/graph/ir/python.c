#include "daemon/graph/ir/python.h"

#include <errno.h>
#include <string.h>

#include "shared/scope.h"

struct parser {
    struct arena *arena;
    const char *at;
    struct error *err;
};

enum precedence {
    PRECEDENCE_ANY,
    PRECEDENCE_OR,
    PRECEDENCE_AND,
    PRECEDENCE_NOT,
    PRECEDENCE_COMPARE,
    PRECEDENCE_BIT_OR,
    PRECEDENCE_BIT_XOR,
    PRECEDENCE_BIT_AND,
    PRECEDENCE_SHIFT,
    PRECEDENCE_SUM,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_SIGN,
    PRECEDENCE_POWER,
};

struct operator_def {
    const char *text;
    enum precedence precedence;
};

/* One that starts another comes after it. */
static const struct operator_def binary_operators[] = {
    { "**", PRECEDENCE_POWER },   { "//", PRECEDENCE_PRODUCT }, { "*", PRECEDENCE_PRODUCT },
    { "/", PRECEDENCE_PRODUCT },  { "%", PRECEDENCE_PRODUCT },  { "@", PRECEDENCE_PRODUCT },
    { "+", PRECEDENCE_SUM },      { "-", PRECEDENCE_SUM },      { "<<", PRECEDENCE_SHIFT },
    { ">>", PRECEDENCE_SHIFT },   { "&", PRECEDENCE_BIT_AND },  { "^", PRECEDENCE_BIT_XOR },
    { "|", PRECEDENCE_BIT_OR },   { "==", PRECEDENCE_COMPARE }, { "!=", PRECEDENCE_COMPARE },
    { "<=", PRECEDENCE_COMPARE }, { ">=", PRECEDENCE_COMPARE }, { "<", PRECEDENCE_COMPARE },
    { ">", PRECEDENCE_COMPARE },  { "and", PRECEDENCE_AND },    { "or", PRECEDENCE_OR },
};

static const struct operator_def unary_operators[] = {
    { "-", PRECEDENCE_SIGN },
    { "+", PRECEDENCE_SIGN },
    { "~", PRECEDENCE_SIGN },
    { "not", PRECEDENCE_NOT },
};

static struct expr *parse(struct parser *parser, enum precedence least, unsigned depth);

static bool starts_name(char c)
{
    return g_ascii_isalpha(c) || c == '_' || (unsigned char)c >= 0x80;
}

size_t python_name_length(const char *text)
{
    size_t length = 0;
    while (starts_name(text[length]) || (length > 0 && g_ascii_isdigit(text[length])))
        length++;
    return length;
}

const char *python_skip_spaces(const char *text)
{
    while (g_ascii_isspace(*text))
        text++;
    return text;
}

static bool looking_at(const struct parser *parser, const char *token)
{
    if (*parser->at != *token)
        return false;
    size_t length = strlen(token);
    return strncmp(parser->at, token, length) == 0 &&
           (!starts_name(*token) || python_name_length(parser->at) == length);
}

static void advance(struct parser *parser, size_t length)
{
    parser->at = python_skip_spaces(parser->at + length);
}

static bool accept(struct parser *parser, const char *token)
{
    bool found = looking_at(parser, token);
    if (found)
        advance(parser, strlen(token));
    return found;
}

static struct expr *expected(struct parser *parser, const char *what)
{
    if (*parser->at)
        error_set(parser->err, ERR_INPUT, "expected %s", what);
    else
        error_set(parser->err, ERR_INPUT, "expected %s, but the text ends here", what);
    return NULL;
}

static struct expr *too_deep(struct parser *parser)
{
    error_set(parser->err, ERR_LIMIT, "an expression is nested more than %d deep", EXPR_MAX_DEPTH);
    return NULL;
}

static struct expr *new_expr(struct parser *parser, enum expr_kind kind, const char *start,
                             const char *text)
{
    struct expr *expr = ARENA_NEW(parser->arena, struct expr, 1);
    *expr = (struct expr){ .kind = kind, .start = start, .text = text };
    return expr;
}

/* Passes a failure on: either may be null. */
static struct expr *with_item(struct parser *parser, struct expr *expr, struct expr *item)
{
    if (!expr || !item)
        return NULL;
    if ((expr->count & (expr->count - 1)) == 0 && expr->count != 1) {
        struct expr **items = ARENA_NEW(parser->arena, struct expr *, MAX(2 * expr->count, 2));
        for (size_t i = 0; i < expr->count; i++)
            items[i] = expr->items[i];
        expr->items = items;
    }
    expr->items[expr->count++] = item;
    return expr;
}

static struct expr *parse_number(struct parser *parser)
{
    const char *start = parser->at;
    struct expr *number = new_expr(parser, EXPR_INT, start, NULL);
    char *end;
    errno = 0;
    number->integer = g_ascii_strtoll(start, &end, 10);
    if (end == start || (*end && strchr(".eEj", *end))) {
        number->real = g_ascii_strtod(start, &end);
        number->kind = *end == 'j' ? EXPR_IMAGINARY : EXPR_FLOAT;
        end += *end == 'j';
    } else if (errno == ERANGE) {
        error_set(parser->err, ERR_INPUT, "an integer does not fit in 64 bits");
        return NULL;
    }
    advance(parser, end - start);
    return number;
}

static bool unescape(struct parser *parser, GString *text)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    char letter = parser->at[1];
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits == 0) {
        const char *known = letter ? strchr(letters, letter) : NULL;
        g_string_append_c(text, known ? meanings[known - letters] : '\\');
        parser->at += known ? 2 : 1;
        return true;
    }

    gunichar code = 0;
    size_t seen = 0;
    while (seen < digits && g_ascii_isxdigit(parser->at[2 + seen]))
        code = code * 16 + g_ascii_xdigit_value(parser->at[2 + seen++]);
    if (seen < digits || code == 0 || !g_unichar_validate(code))
        return error_set(parser->err, ERR_INPUT, "this escape is no character of a string");
    g_string_append_unichar(text, code);
    parser->at += 2 + digits;
    return true;
}

static struct expr *parse_string(struct parser *parser)
{
    const char *start = parser->at++;
    g_autoptr(GString) text = g_string_new(NULL);
    for (;;) {
        size_t plain = strcspn(parser->at, *start == '"' ? "\"\\\n" : "'\\\n");
        g_string_append_len(text, parser->at, plain);
        parser->at += plain;
        if (*parser->at == *start)
            break;
        if (*parser->at != '\\')
            return expected(parser, "a closing quote");
        if (!unescape(parser, text))
            return NULL;
    }
    advance(parser, 1);
    return new_expr(parser, EXPR_STRING, start, arena_strndup(parser->arena, text->str, text->len));
}

static const char *take_name(struct parser *parser, bool dotted)
{
    const char *start = parser->at;
    size_t length = python_name_length(start);
    while (dotted && start[length] == '.' && starts_name(start[length + 1]))
        length += 1 + python_name_length(start + length + 1);
    advance(parser, length);
    return arena_strndup(parser->arena, start, length);
}

static struct expr *parse_argument(struct parser *parser, unsigned depth)
{
    const char *keyword = NULL;
    const char *after = python_skip_spaces(parser->at + python_name_length(parser->at));
    if (after > parser->at && after[0] == '=' && after[1] != '=') {
        keyword = take_name(parser, false);
        advance(parser, 1);
    }

    /* FX writes **{'from': 0} for a keyword that Python reserves. */
    bool unpacked = !keyword && accept(parser, "**");
    struct expr *value = parse(parser, PRECEDENCE_ANY, depth);
    if (value && unpacked) {
        if (value->kind != EXPR_DICT || value->count != 2 || value->items[0]->kind != EXPR_STRING)
            return expected(parser, "one keyword and its value after **");
        keyword = value->items[0]->text;
        value = value->items[1];
    }
    if (value)
        value->keyword = keyword;
    return value;
}

/* After the opening bracket. Gives the item itself for `(item)`. */
static struct expr *parse_items(struct parser *parser, struct expr *parent, const char *closing,
                                unsigned depth)
{
    bool arguments = parent->kind == EXPR_CALL || parent->kind == EXPR_METHOD;
    bool comma = true;
    while (!accept(parser, closing)) {
        if (!comma)
            return expected(parser, arena_printf(parser->arena, "',' or '%s'", closing));
        struct expr *item =
            arguments ? parse_argument(parser, depth) : parse(parser, PRECEDENCE_ANY, depth);
        if (!with_item(parser, parent, item))
            return NULL;
        if (parent->kind == EXPR_DICT) {
            if (!accept(parser, ":"))
                return expected(parser, "':'");
            if (!with_item(parser, parent, parse(parser, PRECEDENCE_ANY, depth)))
                return NULL;
        }
        comma = accept(parser, ",");
    }
    return parent->kind == EXPR_TUPLE && parent->count == 1 && !comma ? parent->items[0] : parent;
}

static bool starts_number(const char *text)
{
    text += *text == '-';
    return g_ascii_isdigit(text[*text == '.']);
}

static struct expr *parse_atom(struct parser *parser, unsigned depth)
{
    const char *start = parser->at;
    if (starts_number(start))
        return parse_number(parser);
    if (*start == '\'' || *start == '"')
        return parse_string(parser);
    if (accept(parser, "("))
        return parse_items(parser, new_expr(parser, EXPR_TUPLE, start, NULL), ")", depth);
    if (accept(parser, "["))
        return parse_items(parser, new_expr(parser, EXPR_LIST, start, NULL), "]", depth);
    if (accept(parser, "{"))
        return parse_items(parser, new_expr(parser, EXPR_DICT, start, NULL), "}", depth);
    if (!starts_name(*start))
        return expected(parser, "a value");

    const char *name = take_name(parser, true);
    if (accept(parser, "("))
        return parse_items(parser, new_expr(parser, EXPR_CALL, start, name), ")", depth);
    return new_expr(parser, EXPR_NAME, start, name);
}

static struct expr *parse_postfix(struct parser *parser, unsigned depth)
{
    struct expr *expr = parse_atom(parser, depth);
    for (; expr; depth++) {
        if (depth > EXPR_MAX_DEPTH)
            return too_deep(parser);
        if (accept(parser, "[")) {
            expr = with_item(parser, new_expr(parser, EXPR_INDEX, expr->start, NULL), expr);
            expr = with_item(parser, expr, parse(parser, PRECEDENCE_ANY, depth));
            if (expr && !accept(parser, "]"))
                return expected(parser, "']'");
        } else if (*parser->at == '.' && starts_name(parser->at[1])) {
            parser->at++;
            struct expr *call = new_expr(parser, EXPR_METHOD, expr->start, take_name(parser, true));
            with_item(parser, call, expr);
            expr = accept(parser, "(") ? parse_items(parser, call, ")", depth) : call;
        } else {
            break;
        }
    }
    return expr;
}

static const struct operator_def *find_operator(const struct parser *parser,
                                                const struct operator_def *operators, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (looking_at(parser, operators[i].text))
            return &operators[i];
    }
    return NULL;
}

static struct expr *parse_unary(struct parser *parser, unsigned depth)
{
    const struct operator_def *op =
        find_operator(parser, unary_operators, COUNT_OF(unary_operators));
    if (!op || starts_number(parser->at))
        return parse_postfix(parser, depth);
    struct expr *expr = new_expr(parser, EXPR_UNARY, parser->at, op->text);
    accept(parser, op->text);
    return with_item(parser, expr, parse(parser, op->precedence, depth));
}

static struct expr *parse_conditional(struct parser *parser, struct expr *then, unsigned depth)
{
    struct expr *expr = new_expr(parser, EXPR_IF, then->start, NULL);
    if (!with_item(parser, expr, parse(parser, PRECEDENCE_OR, depth)))
        return NULL;
    if (!accept(parser, "else"))
        return expected(parser, "'else'");
    with_item(parser, expr, then);
    return with_item(parser, expr, parse(parser, PRECEDENCE_ANY, depth));
}

/* Each operator of a chain counts as a level: it adds one to the height of the tree. */
static struct expr *parse(struct parser *parser, enum precedence least, unsigned depth)
{
    if (++depth > EXPR_MAX_DEPTH)
        return too_deep(parser);
    struct expr *left = parse_unary(parser, depth);
    while (left && !strchr(",)];", *parser->at)) {
        const struct operator_def *op =
            find_operator(parser, binary_operators, COUNT_OF(binary_operators));
        if (!op || op->precedence < least)
            break;
        accept(parser, op->text);
        bool power = op->precedence == PRECEDENCE_POWER;
        left = with_item(parser, new_expr(parser, EXPR_BINARY, left->start, op->text), left);
        left = with_item(parser, left,
                         parse(parser, power ? PRECEDENCE_SIGN : op->precedence + 1, ++depth));
    }
    if (left && least == PRECEDENCE_ANY && accept(parser, "if"))
        return parse_conditional(parser, left, depth);
    return left;
}

struct expr *expr_parse(struct arena *arena, const char **cursor, struct error *err)
{
    struct parser parser = { arena, python_skip_spaces(*cursor), err };
    struct expr *expr = parse(&parser, PRECEDENCE_ANY, 0);
    *cursor = parser.at;
    return expr;
}

struct expr *expr_parse_tuple(struct arena *arena, const char **cursor, struct error *err)
{
    struct parser parser = { arena, python_skip_spaces(*cursor), err };
    struct expr *expr = parse(&parser, PRECEDENCE_ANY, 0);
    if (expr && *parser.at == ',') {
        expr = with_item(&parser, new_expr(&parser, EXPR_TUPLE, expr->start, NULL), expr);
        while (expr && accept(&parser, ",") && !strchr("=;", *parser.at))
            expr = with_item(&parser, expr, parse(&parser, PRECEDENCE_ANY, 0));
    }
    *cursor = parser.at;
    return expr;
}

bool expr_is(const struct expr *expr, enum expr_kind kind, const char *text)
{
    return expr->kind == kind && strcmp(expr->text, text) == 0;
}
