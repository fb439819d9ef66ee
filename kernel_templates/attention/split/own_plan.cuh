// A small batch does not repay the launch of a plan, so each CTA works out its own parts. Every row
// tile gets some, in proportion to its keys, and they are dealt to the gangs in turn. A gang takes
// all heads, and its CTAs write the same values.
#pragma once

#include "attention/split/row_tiles.cuh"

namespace tilewright::kernel {

struct PartsAndSlots {
  int parts, slots;

  DEVICE PartsAndSlots operator+(PartsAndSlots other) const {
    return {parts + other.parts, slots + other.slots};
  }
};

// The lanes take the row tiles in turn, and keep what they find: the CTA waits for each load here.
constexpr int kTurnsOfLane = SplitParameters::kMostOwnRowTiles / 32;
using LaneRows = PlannedRows[kTurnsOfLane];

template <class Value, class Term>
DEVICE Value sum_over_row_tiles(const LaneRows& measured, Term term) {
  Value sum = 0;
#pragma unroll
  for (const PlannedRows& of : measured) sum += term(of);
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  return sum;
}

// One warp runs this, before a barrier with the rest of its CTA.
DEVICE void plan_own_parts(const WorkParameters& p) {
  const SplitParameters& split = p.split;
  const int count = row_tile_count(p), gang = split.gang.quotient(PartCursor::worker());
  LaneRows measured = {};
#pragma unroll
  for (int turn = 0; turn < kTurnsOfLane; ++turn) {
    if (const int i = 32 * turn + lane_index(); i < count) measured[turn] = measure_row_tile(p, i);
  }
  float parts_of_block = 0;
  if constexpr (!kDeterministic) {
    const float blocks =
        sum_over_row_tiles<float>(measured, [](const PlannedRows& of) { return of.blocks; });
    parts_of_block = __fdividef(split.gangs - count, blocks + 1);
  }
  const auto parts_of = [&](const PlannedRows& of) {
    const int fair = min(1 + int(of.blocks * parts_of_block), max(of.blocks / kGrain, 1));
    return of.rows <= 0 ? 0 : kDeterministic ? own_parts(of) : fair;
  };
  const int all_parts = sum_over_row_tiles<int>(measured, parts_of);
  if (lane_index() == 0 && gang >= all_parts)
    split.planned[gang].coord.row_tile = PlannedPart::kNone;

  PartsAndSlots before{};
#pragma unroll
  for (int turn = 0; turn < kTurnsOfLane; ++turn) {
    if (32 * turn >= count) break;
    const int i = 32 * turn + lane_index();
    const PlannedRows& of = measured[turn];
    const int parts = parts_of(of), stride = parts > 1 ? of.rows * split.gang.value : 0;
    const PartsAndSlots after = before + scan_warp(PartsAndSlots{parts, parts * stride});
    const int first = after.parts - parts, first_slot = after.slots - parts * stride;
    const TileCoord at = coord_of_row_tile(p, i);
    if (gang == 0 && i < count) split.merges[i] = {at, {first_slot, after.slots}};
    // Only a deterministic call can have more parts than gangs.
    int part = gang - (kDeterministic ? u32(first) % split.gangs : first);
    if (part < 0) part += split.gangs;
#pragma unroll 1
    for (; part < parts; part += split.gangs) {
      const int next = first + part + split.gangs;
      split.planned[first + part] = {at, part_of(of, part, parts),
                                     parts > 1 ? first_slot + part * stride : PlannedPart::kNone,
                                     next < all_parts ? next : PlannedPart::kNone};
    }
    before = {__shfl_sync(kWholeWarp, after.parts, 31), __shfl_sync(kWholeWarp, after.slots, 31)};
  }
}

// The whole CTA calls this, once earlier kernels have ended.
DEVICE void plan_if_alone(const WorkParameters& p) {
  if (!kBalanced || !p.split.plans_itself) return;
  if (warp_index() == 0) plan_own_parts(p);
  __syncthreads();
}

}  // namespace tilewright::kernel
