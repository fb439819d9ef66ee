// The warp that claims a CTA's items, and loads their tiles and steps through TMA.
#pragma once

#include "attention/backward/sm90/storage.cuh"
#include "common/tile/tma_tile.cuh"

namespace tilewright::kernel {

class Producer {
 public:
  DEVICE Producer(SharedStorage& shared, const BackwardParameters& b) : shared_(shared), b_(b) {}

  DEVICE void run() {
    for (PipelineState<2> at{.phase = 1};; at.advance()) {
      shared_.work_slots.empty[at.stage].wait(at.phase);
      const int number = __shfl_sync(kWholeWarp, lane_index() == 0 ? claim_item(b_) : 0, 0);
      Work& work = shared_.works[at.stage];
      Barrier& announced = shared_.work_slots.full[at.stage];
      if (number >= b_.order.items()) {
        if (elect()) work.is_end = true, announced.arrive();
        return;
      }
      const KeyTile tile(b_, b_.order.item(number));
      Steps steps(b_, tile);
      if (elect()) work = {tile, !steps.empty(), false}, announced.arrive();
      if (steps.empty()) continue;

      // The first step's slot is free before the tile's are.
      const TmaCoord keys = coord(tile, tile.sequence.first_key + tile.first_key(), tile.kv_head);
      if (elect()) prefetch_panels<KeyRows>(b_.k, keys), prefetch_panels<ValueRows>(b_.v, keys);
      load_step(tile, steps);
      load_tile(shared_.values, shared_.value_slots, b_.v, tile, keys);
      load_tile(shared_.keys, shared_.key_slots, b_.k, tile, keys);
      tile_.advance();
      while (!steps.empty()) load_step(tile, steps);
    }
  }

 private:
  using KeyRows = SharedTile<kTileN, kStoredQk>;
  using ValueRows = SharedTile<kTileN, kStoredV>;

  static DEVICE TmaCoord coord(const KeyTile& tile, int token, int head) {
    return {token, head, kPacked ? 0 : tile.sequence.batch};
  }

  template <class Tile>
  DEVICE void load_tile(Tile (&tiles)[kKvStages], FullEmptyBarriers<kKvStages>& slots,
                        const TensorMap& map, const KeyTile& tile, TmaCoord at) {
    const Span readable = tile.readable();
    slots.empty[tile_.stage].wait(tile_.phase);
    load(
        slots.full[tile_.stage], sizeof(Tile),
        kHasStraySlots && (readable.begin > 0 || readable.end < kTileN),
        [&](Barrier& landed) { load_panels(tiles[tile_.stage], landed, map, at, Reuse::once); },
        [&] { clear_rows_outside(tiles[tile_.stage], readable); });
  }

  DEVICE void load_step(const KeyTile& tile, Steps& steps) {
    const Step step = steps.take();
    const Turn turn{steps.slab(step), steps.rank(step)};
    const TmaCoord at = coord(tile, tile.sequence.first_token + step.first_query(), step.head);
    // No tile has brought these queries into the L2 yet.
    if (turn.rank == 0 && elect())
      prefetch_panels<KeyRows>(b_.q, at), prefetch_panels<ValueRows>(b_.d_out, at);

    const int stage = step_.stage, rows = tile.sequence.tokens - step.first_query();
    auto& queries = shared_.queries[stage];
    auto& d_outs = shared_.d_outs[stage];
    shared_.step_slots.empty[stage].wait(step_.phase);
    load(
        shared_.step_slots.full[stage], sizeof(queries) + sizeof(d_outs) + sizeof(RowTerms),
        kPacked && rows < kTileM,
        [&](Barrier& landed) {
          load_panels(queries, landed, b_.q, at, Reuse::often);
          load_panels(d_outs, landed, b_.d_out, at, Reuse::often);
          load_bytes(
              &shared_.terms[stage], landed,
              reinterpret_cast<const char*>(b_.row_terms) + i64(turn.slab) * sizeof(RowTerms),
              sizeof(RowTerms));
          shared_.steps[stage] = step;
        },
        [&] { clear_rows_outside(queries, {0, rows}), clear_rows_outside(d_outs, {0, rows}); });
    step_.advance();
  }

  // Stray rows are cleared before the consumers hear of the load.
  template <class Start, class Clear>
  DEVICE void load(Barrier& full, int bytes, bool has_strays, Start start, Clear clear) {
    Barrier& landed = has_strays ? shared_.strays_landed : full;
    if (elect()) start(landed), landed.arrive_expecting(bytes);
    if (!has_strays) return;
    landed.wait(strays_phase_);
    strays_phase_ ^= 1;
    clear();
    if (elect()) full.arrive();
  }

  SharedStorage& shared_;
  const BackwardParameters& b_;
  PipelineState<kKvStages> tile_{.phase = 1};
  PipelineState<kStages> step_{.phase = 1};
  u32 strays_phase_ = 0;
};

}  // namespace tilewright::kernel
