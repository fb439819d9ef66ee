#pragma once

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"

// What TMA needs to know of a call's tensors. A box is 64 channels wide, in the swizzle that the
// kernels read.
namespace tilewright::attention {

// A box is 64 rows: `pack` heads of as many tokens as that leaves room for.
void map_queries(kernel::TensorMap& map, const kernel::Rows& q, const Shape& shape, int pack);

// A box is `rows` queries of one head.
void map_query_rows(kernel::TensorMap& map, const kernel::Rows& tensor, int head_dim,
                    const Shape& shape, int rows);

// Of a dense mask, if TMA can read it and gains by that. A box is a warp's 16 rows.
bool map_mask(kernel::TensorMap& map, const kernel::MaskParameters& mask, const Shape& shape,
              int pack);

// Of keys or of values. The shape has at least one key.
void map_keys(kernel::TensorMap& map, const kernel::Rows& tensor, int head_dim, const Shape& shape,
              int pages, int box_keys);

}  // namespace tilewright::attention
