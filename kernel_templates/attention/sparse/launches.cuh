// The small launches before attention that find which KV blocks a call's masks leave. They read
// the masks on the device, so a mask may change between a CUDA graph's replays.
//
//   key_mask.cuh     a padding mask            becomes bits, a span and, if it has holes, a list
//   mask_cells.cuh   a dense mask              becomes a byte for each cell of 64 x 64
//   block_table.cuh  FlexAttention's lists     become a byte for each block, as a block mask is
//   lists.cuh        those bytes and bits      become each tile's list of KV blocks
//   order.cuh        the lists' lengths        become an order that evens out the workers' loads
//
// Attention then follows the lists (../kv_blocks.cuh), and reads a dense mask only in the blocks
// that it changes (mask_stream.cuh). ../density/ has the launches that make a block mask.
#pragma once

#include "attention/density/launches.cuh"
#include "attention/sparse/key_mask.cuh"

#if IS_LISTED
#include "attention/sparse/lists.cuh"
#include "attention/sparse/order.cuh"
#endif
