/* A depthwise convolution in a kernel's body. It reads its operands from memory, and shares its
 * kernel with what is computed from each sum. */
#include "daemon/graph/prim/depthwise.h"

#include "daemon/graph/fusion/builder.h"
#include "daemon/graph/fusion/index.h"

struct expr *evaluate_depthwise(struct builder *builder, const struct prim *prim,
                                const struct index *const *point)
{
    struct body *body = builder->body;
    const struct index *zero = index_of_size(body, size_constant(body->sizes, 0));
    const struct index *plane[] = { point[DIM_BATCH], point[DIM_CHANNELS], zero, zero };
    const struct index *first_tap[] = { zero, zero, point[DIM_CHANNELS] };
    struct expr draft = {
        .kind = EXPR_DEPTHWISE, .type = prim->dtype, .axes = space_axes(&body->space), .prim = prim
    };
    const struct prim *image = prim->operands[0], *weights = prim->operands[1];
    draft.operands[0] = evaluate_address(builder, image, index_address(body, image, plane));
    draft.operands[1] = evaluate_address(builder, weights, index_address(body, weights, first_tap));
    return expr_intern(body, draft);
}

static bool has_own_axes(const struct space *space, const struct task *task)
{
    struct space own = task_space(task);
    for (size_t axis = 0; axis < own.count; axis++)
        if (space->extents[axis] != own.extents[axis])
            return false;
    return space->count == own.count && !space->reduced && !space->serial;
}

bool suits_depthwise(const struct space *space, const struct task *tasks, size_t count)
{
    const struct task *depthwise = NULL;
    bool plain = true;
    for (const struct task *task = tasks; task < tasks + count; task++) {
        if (!depthwise && task->prim->kind == PRIM_DEPTHWISE)
            depthwise = task;
        else if (task->kind != TASK_PIECE)
            plain &= task->kind == TASK_VALUE && task->domain == task->prim &&
                     prim_def(task->prim->kind)->class != CLASS_COMBINING;
    }
    return !depthwise || (plain && has_own_axes(space, depthwise));
}
