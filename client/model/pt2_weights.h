/* The tensors of a .pt2 file. */
#pragma once

#include <jansson.h>

#include "client/model/pt2.h"

/* Adds those that a folder's config lists. `folder` ends in a slash. Each weight owns its name, and
 * its shape, which holds its strides too. */
bool pt2_add_weights(struct pt2 *pt2, const char *folder, json_t *config, struct error *err);

/* The value of EXPORTED_SHARED_WEIGHTS. */
json_t *pt2_shared_weights(const struct pt2 *pt2, struct error *err);
