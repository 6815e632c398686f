/* Questions about a shared object that a compiler made. Its bytes are input: every offset in them
 * is checked, and a file that cannot be read has no symbols and no sections. */
#pragma once

#include <glib.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

struct module_symbol {
    const char *name; /* points into the module */
    bool is_exported;
    bool is_state; /* a variable of which each loaded module has a copy of its own */
};

/* An array of struct module_symbol: the definitions in the dynamic or in the full table. Null if
 * there is no such table. */
GArray *module_dynamic_symbols(ProtobufCBinaryData module);
GArray *module_all_symbols(ProtobufCBinaryData module);

bool module_exports(const GArray *symbols, const char *name);

/* How many functions run when it is loaded or unloaded. */
size_t module_count_initializers(ProtobufCBinaryData module);

/* Whether code or data that a call can see holds the text. */
bool module_data_holds(ProtobufCBinaryData module, const char *text);

/* False if the loader may refuse it for its size in memory, or for wanting an executable stack. */
bool module_is_easy_to_load(ProtobufCBinaryData module);
