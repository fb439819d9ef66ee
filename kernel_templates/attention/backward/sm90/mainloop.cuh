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
    for_each_work(shared_, [&](const Work& work) {
      KvGradients sums;
      if (is_uniformly(work.has_steps)) take_steps(work.tile, sums);
      store_gradients(sums, b_, work.tile, strip(), side());
    });
  }

 private:
  static constexpr bool kIssuesDvFirst = kEarlyDv && Derivatives::kWeighsFirst;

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
    if (kOverlap) issue_scores(scores), weigh(derivatives, scores, gradients);
    for (;;) {
      if (!kOverlap) issue_scores(scores), weigh(derivatives, scores, gradients);
      const Step step = shared_.steps[step_.stage];
      const Turn turn = shared_.turns[step_.stage];
      const bool is_last = is_uniformly(step.is(Step::kLast));
      if (is_last) shared_.value_slots.consumer_release<1>(tile_);

      Operand<kTileM> weights, d_scores;
      const auto issue_dv = [&] {
        narrow<kElement>(scores, weights);
        issue_across_queries(sums.values, weights, shared_.d_outs);
      };
      if (kIssuesDvFirst) issue_dv();
      derivatives.differentiate(scores, gradients, step, terms());
      narrow<kElement>(gradients, d_scores);
      pool(d_scores);
      if (!kIssuesDvFirst) issue_dv();

      if constexpr (kOverlap) {
        if (is_last) {
          end_step(sums, d_scores, turn);
          break;
        }
        Share share;
        issue_last_products(sums, d_scores, share, turn);
        issue_scores(scores);
        wgmma_wait<1>(share);
        write(share, kSharePanels - 1, turn);
        weigh(derivatives, scores, gradients);
      } else {
        end_step(sums, d_scores, turn);
        if (is_last) break;
      }
    }
    shared_.key_slots.consumer_release<1>(tile_);
    tile_.advance();
  }

  DEVICE u32 terms() const { return shared_address(&shared_.terms[step_.stage]); }

  DEVICE void issue_scores(Scores& scores) const {
    shared_.step_slots.consumer_wait(step_);
    issue_across_channels<kHeadDimQkPadded>(scores, shared_.keys, shared_.queries, false);
  }

  // The exponentials hide behind dP's product.
  DEVICE void weigh(Derivatives& derivatives, Scores& scores, Scores& gradients) const {
    Derivatives::start(gradients, terms());
    fence_operand(gradients);
    issue_across_channels<kHeadDimVPadded>(gradients, shared_.values, shared_.d_outs, true);
    const Step step = shared_.steps[step_.stage];
    wgmma_wait<1>(scores);
    derivatives.weigh(scores, step, terms());
    fence_operand(scores);
    // This has long passed, but its loop keeps ptxas from waiting for dP before the exponentials.
    shared_.key_slots.consumer_wait(tile_);
    wgmma_wait<0>(gradients);
  }

  // dQ is written while dK's product runs.
  DEVICE void end_step(KvGradients& sums, const Operand<kTileM>& d_scores, Turn turn) {
    Share share;
    issue_dq(share, 0);
    issue_across_queries(sums.keys, d_scores, shared_.queries);
    wgmma_wait<1>(share);
    write(share, 0, turn);
    if constexpr (kSharePanels > 1) issue_dq(share, 1);
    release_step<kSharePanels - 1>(sums);
    if constexpr (kSharePanels > 1) wgmma_wait<0>(share), write(share, 1, turn);
  }

  // dK's product covers the wait for the other warpgroup's dS, and the next scores the write.
  DEVICE void issue_last_products(KvGradients& sums, const Operand<kTileM>& d_scores, Share& share,
                                  Turn turn) {
    issue_across_queries(sums.keys, d_scores, shared_.queries);
    issue_dq(share, 0);
    release_step<1>(sums);
    if constexpr (kSharePanels > 1) wgmma_wait<0>(share), write(share, 0, turn), issue_dq(share, 1);
  }

  template <int kPending>
  DEVICE void release_step(KvGradients& sums) {
    wgmma_wait<kPending>(sums.keys);
    fence_operand(sums.values);
    shared_.step_slots.consumer_release<1>(step_);
    step_.advance();
  }

  // S = K Q^T, or dP = V dO^T.
  template <int kChannels, class Keys, class Queries>
  DEVICE void issue_across_channels(Scores& products, const Keys* keys, const Queries* queries,
                                    bool adds) const {
    const Descriptor left =
        Descriptor::of(keys, tile_.stage).plus(kWide ? 0 : warpgroup_ * 64 * kPanelRowBytes);
    const Descriptor right = Descriptor::of(queries, step_.stage);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kChannels / 16; ++step) {
      wgmma<kElement, false>(products, left.plus(at_step<kTileN>(0, step)),
                             right.plus(at_step<kTileM>(0, step)), adds || step > 0);
    }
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

  DEVICE void write(const Share& share, int index, Turn turn) {
    const int channel_strip = 4 * panel_of_share(index) + warp_ % 4;
    const int offset = fragment_offset(channel_strip, first_query_of_share() / 8);
    if (index == 0) await_step(shared_.share_allowed, count_ - kDqStages);
    if (kChannelStrips == (kSplitsQueries ? 4 : 8 * kSharePanels) ||
        channel_strip < kChannelStrips) {
      if constexpr (kDqStages > 0) {
        write_share(shared_.dq[count_ & (kDqStages - 1)] + offset, share, false);
      } else {
        write_share(slab_sums(b_, turn.slab) + offset, share, turn.adds());
      }
    }
    if (index < kSharePanels - 1) return;
    if (kDqStages > 0) fence_async_proxy();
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
