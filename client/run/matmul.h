/* Matrix products, in tiles that OpenMP's threads pass to a library.
 *
 * An operand that the library cannot take as it lies is copied. Half types are summed in f32 and
 * rounded once; integers wrap, as they do in PyTorch. */
#pragma once

#include <compiled_run.h>

#include "proto/plan.pb-c.h"
#include "shared/error.h"

struct frame;
struct product_form;

/* Null unless the op is a product that matmul_run can compute. */
const struct product_form *matmul_form(const Pb__Plan *plan, const Pb__Step__Host *host);

/* Acts as a host's callback would. */
bool matmul_run(const struct product_form *form, struct frame *frame, compiled_call *call,
                struct error *err);
