/* What a body declares, if it consists only of declarations whose names can be read off.
 *
 *     body         { declaration | extern "C" { body } }
 *     declaration  [template <...>] specifiers NAME (...) {...}      a function
 *                | specifiers NAME (...) ;                           its prototype, in C
 *                | specifiers NAME (...) __attribute__((const)) ;    a library's function, in C
 *                | specifiers NAME [bounds] [= initializer] ;        a type or a variable
 *                | specifiers ;                                     a tagged type or an enumeration
 *                | static_assert (...) ;
 *
 * The specifiers may define one structure or enumeration. Directives may define macros, test them
 * and give pragmas that apply to one statement. A body that is anything more has no outline. */
#pragma once

#include "daemon/kernel/cc/token.h"

struct outline {
    GPtrArray *names;     /* all that it declares at file scope, each once */
    GPtrArray *functions; /* some of those */
    GPtrArray *imports;   /* some of those: the libraries' functions */
    GPtrArray *tags;      /* in C: those that its declarations mention without braces */
    GPtrArray *macros;    /* that it defines or undefines */
    bool has_templates;
    bool has_variables;
};

struct outline *outline_new(const GArray *tokens, bool is_cxx);
void outline_free(struct outline *outline);
typedef struct outline Outline;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outline, outline_free)

bool outline_declares(const struct outline *outline, const struct token *token);
bool outline_imports(const struct outline *outline, const char *name);
