#include "daemon/graph/ops/table/table.h"

#include <pthread.h>

#include "daemon/graph/ops/table/families.h"
#include "shared/scope.h"

static const struct op_def *const families[] = {
    helper_ops,
    number_ops,
    pointwise_ops,
    activation_ops,
    reduction_ops,
    norm_ops,
    loss_ops,
    view_ops,
    reshape_ops,
    factory_ops,
    index_ops,
    lookup_ops,
    product_ops,
    foreach_ops,
    special_ops,
    bit_ops,
    quantized_ops,
    quantized_product_ops,
    composite_ops,
    convolution_ops,
    window_ops,
    pooling_ops,
    resampling_ops,
    depthwise_ops,
    recurrent_ops,
    transposed_convolution_ops,
    convolution_gradient_ops,
    attention_ops,
    sorting_ops,
    searching_ops,
    einsum_ops,
    volume_ops,
    grid_sampling_ops,
    distance_ops,
    host_ops,
};

static const struct op_index *table;

static void load_table(void)
{
    table = op_index_new(families, COUNT_OF(families));
}

const struct op_index *op_table(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_table);
    return table;
}

const struct op *op_find(const char *target)
{
    return op_by_target(op_table(), target);
}
