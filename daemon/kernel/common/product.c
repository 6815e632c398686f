#include "daemon/kernel/common/product.h"

#include <glib.h>

#include "proto/message.h"

const char *outcome_diagnostics(const Pb__Outcome *outcome)
{
    const char *text =
        outcome->entry ? outcome->entry->product->diagnostics : outcome->failure->diagnostics;
    return text ? text : "";
}

bool outcome_is_silent(const Pb__Outcome *outcome)
{
    return outcome->entry && !*outcome_diagnostics(outcome);
}

void product_add_symbol(Pb__Product *product, const char *entry, const char *name)
{
    Pb__Symbol *symbol = message_new(&pb__symbol__descriptor);
    symbol->entry = g_strdup(entry);
    symbol->name = g_strdup(name);
    MESSAGE_APPEND(product, symbols, symbol);
}
