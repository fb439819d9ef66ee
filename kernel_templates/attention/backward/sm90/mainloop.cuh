// A consumer warp. Four make a warpgroup, which takes 64 of the tile's keys, or of a wide head all
// 64 and half of the channels. For dQ the two warpgroups pool their dS, and split the result.
#pragma once

#include "attention/backward/derivatives.cuh"
#include "attention/backward/epilogue.cuh"
#include "attention/backward/sm90/dq_writer.cuh"
#include "common/ptx/wgmma.cuh"

namespace tilewright::kernel {

static_assert(kTileN == (kWide ? 64 : 128));

class Mainloop {
 public:
  DEVICE Mainloop(SharedStorage& shared, const BackwardParameters& b, int warp)
      : shared_(shared), b_(b), warp_(warp), warpgroup_(warp / 4) {}

  DEVICE void run() {
    if (warpgroup_ == 1) pingpong_pass();
    for_each_work(shared_, [&](const Work& work) {
      KvGradients sums;
      if (is_uniformly(work.has_steps)) take_steps(work.tile, sums);
      store_gradients(sums, b_, work.tile, strip(), side());
    });
  }

 private:
  // A warpgroup's share of dQ is one or two panels of channels, or of a narrow head half of the
  // queries.
  static constexpr bool kSplitsQueries = kStoredQk <= kPanelChannels;
  static constexpr int kShareQueries = kSplitsQueries ? kTileM / 2 : kTileM;
  static constexpr int kSharePanels = kWide ? kKeyChannels / kPanelChannels : 1;
  using Share = Accumulator<kShareQueries>;

  DEVICE int strip() const { return kWide ? warp_ % 4 : warp_; }
  DEVICE int side() const { return kWide ? warpgroup_ : 0; }

  // No product may be under way where the loop turns, or ptxas serialises them all.
  DEVICE void take_steps(const KeyTile& tile, KvGradients& sums) {
    Derivatives derivatives(b_, tile, strip(), side() == 0);
    Scores scores, gradients;
    shared_.key_slots.consumer_wait(tile_);
    shared_.value_slots.consumer_wait(tile_);
    for (;;) {
      weigh(derivatives, scores, gradients);
      const Step step = shared_.steps[step_.stage];
      const bool is_last = is_uniformly(step.is(Step::kLast));
      if (is_last) shared_.value_slots.consumer_release<1>(tile_);

      // In this order the fewest registers are live.
      Operand<kTileM> weights, d_scores;
      derivatives.differentiate(scores, gradients, step, terms());
      narrow<kElement>(gradients, d_scores);
      pool(d_scores);
      narrow<kElement>(scores, weights);
      issue_across_queries(sums.values, weights, shared_.d_outs);
      end_step(sums, d_scores);
      if (is_last) break;
    }
    shared_.key_slots.consumer_release<1>(tile_);
    tile_.advance();
  }

  DEVICE u32 terms() const { return shared_address(&shared_.terms[step_.stage]); }

  // One warpgroup's arithmetic then falls beside the other's products.
  DEVICE void pingpong_wait() const {
    if (kPingpong) named_barrier_sync<256>(1 + warpgroup_);
  }
  DEVICE void pingpong_pass() const {
    if (kPingpong) named_barrier_arrive<256>(2 - warpgroup_);
  }

  // The exponentials hide behind dP's product.
  DEVICE void weigh(Derivatives& derivatives, Scores& scores, Scores& gradients) const {
    // Rows of ones that pick one of the FoldedTerms. Lanes 0 and 1 of each four meet the first.
    constexpr u32 kOnes = 0x3f803f80;
    const u32 first = lane_index() % 4 < 2 ? kOnes : 0, second = first ^ kOnes;
    u32 pickers[2][4] = {{first, first, 0, 0}, {second, second, 0, 0}};
    shared_.step_slots.consumer_wait(step_);
    pingpong_wait();
    issue_across_channels<kHeadDimQkPadded>(scores, shared_.keys, shared_.queries, pickers[0]);
    issue_across_channels<kHeadDimVPadded>(gradients, shared_.values, shared_.d_outs, pickers[1]);
    pingpong_pass();
    const Step step = shared_.steps[step_.stage];
    wgmma_wait<1>(scores);
    derivatives.weigh(scores, step, terms());
    fence_operand(scores);
    // This has long passed, but its loop keeps ptxas from waiting for dP before the exponentials.
    shared_.key_slots.consumer_wait(tile_);
    wgmma_wait<0>(gradients);
  }

  // dQ is written while dK's product runs.
  DEVICE void end_step(KvGradients& sums, const Operand<kTileM>& d_scores) {
    Share share;
    issue_dq(share, 0);
    issue_across_queries(sums.keys, d_scores, shared_.queries);
    wgmma_wait<1>(share);
    write(share, 0);
    if constexpr (kSharePanels > 1) issue_dq(share, 1);
    wgmma_wait<kSharePanels - 1>(sums.keys);
    fence_operand(sums.values);
    shared_.step_slots.consumer_release<1>(step_);
    step_.advance();
    if constexpr (kSharePanels > 1) wgmma_wait<0>(share), write(share, 1);
  }

  // S = K Q^T, or dP = V dO^T.
  template <int kChannels, class Keys, class Queries>
  DEVICE void issue_across_channels(Scores& products, const Keys* keys, const Queries* queries,
                                    u32 (&picker)[4]) const {
    const Descriptor left =
        Descriptor::of(keys, tile_.stage).plus(kWide ? 0 : warpgroup_ * 64 * kPanelRowBytes);
    const Descriptor right = Descriptor::of(queries, step_.stage);
    if (kFoldsTerms) fence_operand(picker);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      wgmma<kElement, false>(products, left.plus(at_step<kTileN>(0, step)),
                             right.plus(at_step<kTileM>(0, step)), step > 0);
    }
    if (kFoldsTerms)
      wgmma<Half::bf16, false>(products, picker, Descriptor::of_chunks(terms()), true);
    wgmma_commit();
  }

  // dV += P dO, or dK += dS Q.
  template <int kSize, class Queries>
  DEVICE void issue_across_queries(float (&sums)[kSize], const Operand<kTileM>& left,
                                   const Queries* queries) const {
    const Descriptor right =
        Descriptor::of(queries, step_.stage)
            .plus(side() * (2 * kSize / kPanelChannels) * Queries::kPanelBytes);
    fence_operand(sums);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kTileM / 16; ++step) {
      wgmma<kElement, true>(sums, left[step], right.plus(step * 16 * kPanelRowBytes), true);
    }
    wgmma_commit();
  }

  // Stores the warp's dS, turned so that a row is a query.
  DEVICE void pool(const Operand<kTileM>& d_scores) {
    const int lane = lane_index();
    const u32 address = shared_address(shared_.d_scores[count_ & 1].panels[strip() / 4]) +
                        swizzled(lane % 8 + lane / 16 * 8, warp_ % 4 * 2 + lane / 8 % 2);
#pragma unroll
    for (int step = 0; step < kTileM / 16; ++step) {
      if (kWide && step % 2 != warpgroup_) continue;
      store_transposed_matrices(address + step * 16 * kPanelRowBytes, d_scores[step]);
    }
    fence_async_proxy();
    arrive_as_warp(shared_.d_scores_stored);
  }

  DEVICE int panel_of_share(int index) const {
    return kSplitsQueries ? 0 : warpgroup_ * kSharePanels + index;
  }
  DEVICE int first_query_of_share() const {
    return kSplitsQueries ? warpgroup_ * kShareQueries : 0;
  }

  // dQ^T = K^T dS^T
  DEVICE void issue_dq(Share& share, int index) const {
    const Descriptor keys = Descriptor::of(shared_.keys, tile_.stage)
                                .plus(panel_of_share(index) * kTileN * kPanelRowBytes);
    const Descriptor d_scores =
        Descriptor::of(shared_.d_scores, count_ & 1).plus(first_query_of_share() * kPanelRowBytes);
    if (index == 0) shared_.d_scores_stored.wait(count_ & 1);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeyStrips; ++step) {
      wgmma<kElement, false, true>(share, keys.plus(step * 16 * kPanelRowBytes),
                                   d_scores.plus(at_step<kTileM>(0, step)), step > 0);
    }
    wgmma_commit();
  }

  DEVICE void write(const Share& share, int index) {
    const int channel_strip = 4 * panel_of_share(index) + warp_ % 4;
    const int offset = fragment_offset(channel_strip, first_query_of_share() / 8);
    if (index == 0) await_step(shared_.share_allowed, count_ - kDqStages);
    if (kChannelStrips == (kSplitsQueries ? 4 : 8 * kSharePanels) ||
        channel_strip < kChannelStrips) {
      write_share(shared_.dq[count_ & (kDqStages - 1)] + offset, share, false);
    }
    if (index < kSharePanels - 1) return;
    fence_async_proxy();
    arrive_as_warp(shared_.share_written[count_++ & 1]);
  }

  SharedStorage& shared_;
  const BackwardParameters& b_;
  const int warp_, warpgroup_;
  PipelineState<kKvStages> tile_;
  PipelineState<kStages> step_;
  int count_ = 0;  // of the CTA's steps
};

}  // namespace tilewright::kernel
