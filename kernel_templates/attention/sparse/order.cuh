// Orders the tiles by the length of their lists, as TileOrder does by row under a causal mask: in
// sections whose keys fit the L2, which alternate in direction, and of which the last descends.
#pragma once

#include "attention/work_tile.cuh"

namespace tilewright::kernel {

// Before ranking, tiles go by batch-head. Those that read the same part of a mask are neighbours.
DEVICE TileCoord unranked_tile(const WorkParameters& p, int number) {
  const ListParameters& lists = p.lists;
  const int turn = lists.numbers.rows.quotient(number);
  // With an inner batch of 1, this is the turn itself.
  const int batch_head =
      lists.inner_batch.remainder(turn) * p.head_groups.value + lists.inner_batch.quotient(turn);
  return {lists.numbers.rows.remainder(number), batch_head};
}

// A warp for each tile counts those of its section that come before it.
extern "C" __global__ __launch_bounds__(ListParameters::kThreads) void order_tiles(
    const __grid_constant__ WorkParameters p) {
  const ListParameters& lists = p.lists;
  const int number = blockIdx.x * (ListParameters::kThreads / 32) + warp_index();
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if (number >= lists.tiles) return;
  const int from_last = lists.section.quotient(lists.tiles - 1 - number);
  const int end = lists.tiles - from_last * lists.section.value;
  const int begin = max(end - lists.section.value, 0);
  const auto key_of = [&](int tile) {
    const int count = lists.counts[WorkTile::list_of(p, unranked_tile(p, tile))];
    return from_last % 2 == 0 ? -count : count;
  };
  const int own = key_of(number);
  int before = 0;
#pragma unroll 8
  for (int other = begin + lane_index(); other < end; other += 32) {
    before += key_of(other) < own + (other < number);
  }
  before = __reduce_add_sync(kWholeWarp, before);
  if (lane_index() == 0) lists.order[begin + before] = unranked_tile(p, number);
}

}  // namespace tilewright::kernel
