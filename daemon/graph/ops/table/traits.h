/* What ops write and view, where neither their names nor the rows of the op table say so. Most of
 * these ops have no such row, and only the host runs them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Holds for every overload of the name. */
struct op_traits {
    const char *name;
    bool writes_otherwise;   /* in a way that has no pure form here */
    bool updates_statistics; /* a batch norm's running mean and variance, when it trains */
    bool may_view;           /* its result may share memory with its first argument */
    enum {
        VIEWS_NO_ITEM,
        VIEWS_EACH_ITEM, /* result i may be a view of item i of a list */
        VIEWS_ONLY_ITEM, /* its result may be a view of a list's item, if there is just one */
    } views_list;
    size_t list_position;
};

/* For a name such as "set_". An op that is not listed has none of the traits. */
const struct op_traits *op_traits(const char *name);

/* The pure twin of an in-place op, if that is not its name without the underscore; or else null. */
const char *irregular_twin(const char *target);
