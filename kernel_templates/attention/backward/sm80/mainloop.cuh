// One tile's steps on mma.sync. A warp takes 16 keys, and of a wide head half of the channels.
// Every warp copies and every warp computes, so a __syncthreads() guards each buffer.
#pragma once

#include "attention/backward/derivatives.cuh"
#include "attention/backward/dq_sums.cuh"
#include "attention/backward/epilogue.cuh"
#include "common/ptx/mma.cuh"

namespace tilewright::kernel {

constexpr int kWarps = kThreads / 32;
static_assert(kWarps == kKeyStrips * (kWide ? 2 : 1));

struct SharedStorage {
  SharedTile<kTileN, kStoredQk> keys;
  SharedTile<kTileN, kStoredV> values;
  SharedTile<kTileM, kStoredQk> queries[kStages];
  SharedTile<kTileM, kStoredV> d_outs[kStages];
  SharedTile<kTileN, kTileM> d_scores;
  RowTerms terms[kStages];
  int item;
};
static_assert(sizeof(SharedStorage) <= kStorageBytes);

class Mainloop {
 public:
  DEVICE Mainloop(SharedStorage& shared, const BackwardParameters& b, const KeyTile& tile)
      : shared_(shared), b_(b), tile_(tile), warp_(warp_index()) {}

  DEVICE void run() {
    KvGradients sums;
    Steps steps(b_, tile_);
    if (!steps.empty()) take_steps(steps, sums);
    store_gradients(sums, b_, tile_, strip(), side());
  }

 private:
  using Copy = TileCopy<kThreads>;

  // Where there are warps to spare, two split the queries of a strip of dQ's channels.
  static constexpr int kQueryParts = 2 * kChannelStrips <= kWarps && kTileM % 32 == 0 ? 2 : 1;
  static constexpr int kShareQueries = kTileM / kQueryParts;

  DEVICE int strip() const { return warp_ % kKeyStrips; }
  DEVICE int side() const { return kWide ? warp_ / kKeyStrips : 0; }

  DEVICE void take_steps(Steps& steps, KvGradients& sums) {
    copy_keys<kHeadDimQk>(shared_address(&shared_.keys), b_.attention.k);
    copy_keys<kHeadDimV>(shared_address(&shared_.values), b_.attention.v);
    Step next = start_step(steps, 0);
    Derivatives derivatives(b_, tile_, strip(), side() == 0);
    Turn earlier{0, -1};
    for (int stage = 0;; stage = (stage + 1) % kStages) {
      const Step step = next;
      const Turn turn{steps.slab(step), steps.rank(step)};
      wait_for_copies<0>();
      __syncthreads();
      pass(earlier);
      if (kStages > 1 && !step.is(Step::kLast)) next = start_step(steps, stage ^ 1);
      // The other warps work on while this one waits.
      if (threadIdx.x == 0 && !kOrdered) turn.await(b_);
      add_to_keys(sums, derivatives, step, stage);
      if (threadIdx.x == 0 && kOrdered) turn.await(b_);
      __syncthreads();
      if (kStages == 1 && !step.is(Step::kLast)) next = start_step(steps, 0);
      add_to_queries(turn);
      earlier = turn;
      if (step.is(Step::kLast)) break;
    }
    __syncthreads();
    pass(earlier);
  }

  DEVICE void pass(Turn turn) const {
    if (threadIdx.x == 32 && turn.rank >= 0 && turn.is_awaited()) turn.pass(b_);
  }

  template <int kHeadDim>
  DEVICE void copy_keys(u32 to, const Rows& from) const {
    const char* start = tile_.address(from, Copy::row());
    Copy::copy<kTileN, kHeadDim>(to, tile_.readable(), [&](int pass, bool) {
      return start + pass * Copy::kRowsPerPass * from.token_stride;
    });
  }

  template <int kHeadDim>
  DEVICE void copy_queries(u32 to, const Rows& from, const Step& step) const {
    const Sequence& sequence = tile_.sequence;
    const char* start =
        from.at(sequence.batch, sequence.first_token + step.first_query() + Copy::row(), step.head);
    Copy::copy<kTileM, kHeadDim>(
        to, {0, sequence.tokens - step.first_query()},
        [&](int pass, bool) { return start + pass * Copy::kRowsPerPass * from.token_stride; });
  }

  DEVICE Step start_step(Steps& steps, int stage) const {
    const Step step = steps.take();
    copy_queries<kHeadDimQk>(shared_address(&shared_.queries[stage]), b_.attention.q, step);
    copy_queries<kHeadDimV>(shared_address(&shared_.d_outs[stage]), b_.gradients.d_out, step);
    if (threadIdx.x < sizeof(RowTerms) / 16) {
      const char* terms =
          reinterpret_cast<const char*>(b_.row_terms) + i64(steps.slab(step)) * sizeof(RowTerms);
      copy_async(shared_address(&shared_.terms[stage]) + 16 * threadIdx.x, terms + 16 * threadIdx.x,
                 true);
    }
    commit_copies();
    return step;
  }

  // It also leaves dS in shared memory.
  DEVICE void add_to_keys(KvGradients& sums, Derivatives& derivatives, const Step& step,
                          int stage) const {
    const u32 queries = shared_address(&shared_.queries[stage]),
              d_outs = shared_address(&shared_.d_outs[stage]);
    const u32 terms = shared_address(&shared_.terms[stage]);
    Scores scores = {}, gradients = {};
    multiply_across_channels<kHeadDimQkPadded>(scores, shared_address(&shared_.keys), queries);
    derivatives.weigh(scores, step, terms);
    multiply_across_channels<kHeadDimVPadded>(gradients, shared_address(&shared_.values), d_outs);
    derivatives.differentiate(scores, gradients, step, terms);

    Operand<kTileM> weights, d_scores;
    narrow<kElement>(scores, weights), narrow<kElement>(gradients, d_scores);
    if (side() == 0) {
#pragma unroll
      for (int i = 0; i < kTileM / 16; ++i) {
        store_operand(
            shared_address(shared_.d_scores.panels[i / 4]) + strip() * 16 * kPanelRowBytes, i % 4,
            d_scores[i]);
      }
    }
    multiply_across_queries<kHeadDimVPadded>(sums.values, weights, d_outs);
    multiply_across_queries<kHeadDimQkPadded>(sums.keys, d_scores, queries);
  }

  // Where this lane's row lies, for an operand whose 16 x 16 values are stored the other way round.
  static DEVICE u32 turned_offset() {
    return swizzled(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);
  }

  // S = K Q^T, or dP = V dO^T.
  template <int kChannels>
  DEVICE void multiply_across_channels(Scores& products, u32 keys, u32 queries) const {
    keys += strip() * 16 * kPanelRowBytes + operand_offset(), queries += turned_offset();
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      u32 left[4], right[4];
      load_matrices(left, at_step<kTileN>(keys, step));
#pragma unroll
      for (int sixteen = 0; sixteen < kTileM / 16; ++sixteen) {
        load_matrices(right, at_step<kTileM>(queries, step) + sixteen * 16 * kPanelRowBytes);
        mma<kElement>(products + 8 * sixteen, left, right);
      }
    }
  }

  // dV += P dO, or dK += dS Q.
  template <int kChannels, int kSize>
  DEVICE void multiply_across_queries(float (&sums)[kSize], const Operand<kTileM>& left,
                                      u32 queries) const {
    queries += side() * (2 * kSize / kPanelChannels) * kTileM * kPanelRowBytes + operand_offset();
#pragma unroll
    for (int step = 0; step < kSize / 8; ++step) {
      if (side() * 2 * kSize + 16 * step >= kChannels) break;
#pragma unroll
      for (int sixteen = 0; sixteen < kTileM / 16; ++sixteen) {
        u32 right[4];
        load_transposed_matrices(right,
                                 at_step<kTileM>(queries, step) + sixteen * 16 * kPanelRowBytes);
        mma<kElement>(sums + 8 * step, left[sixteen], right);
      }
    }
  }

  // dQ^T += K^T dS^T
  DEVICE void add_to_queries(Turn turn) const {
#pragma unroll 1
    for (int unit = warp_; unit < kChannelStrips * kQueryParts; unit += kWarps) {
      const int channels = unit / kQueryParts,
                first_sixteen = unit % kQueryParts * kShareQueries / 16;
      const u32 keys = at_step<kTileN>(shared_address(&shared_.keys) + turned_offset(), channels);
      const u32 d_scores = shared_address(&shared_.d_scores) + operand_offset();
      Accumulator<kShareQueries> share = {};
#pragma unroll
      for (int step = 0; step < kKeyStrips; ++step) {
        u32 left[4], right[4];
        load_transposed_matrices(left, keys + step * 16 * kPanelRowBytes);
#pragma unroll
        for (int sixteen = 0; sixteen < kShareQueries / 16; ++sixteen) {
          load_transposed_matrices(right, at_step<kTileN>(d_scores, first_sixteen + sixteen) +
                                              step * 16 * kPanelRowBytes);
          mma<kElement>(share + 8 * sixteen, left, right);
        }
      }
      write_share(slab_sums(b_, turn.slab) + fragment_offset(channels, 2 * first_sixteen), share,
                  turn.adds());
    }
  }

  SharedStorage& shared_;
  const BackwardParameters& b_;
  const KeyTile& tile_;
  const int warp_;
};

}  // namespace tilewright::kernel
