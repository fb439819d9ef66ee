// The arithmetic between a step's products, for a warp's 16 keys. Scores are transposed here: a row
// is a key, and a column a query.
//
//   P = exp(S - lse)          the weights again
//   dS = P (dP - delta)       times the variants' slope
#pragma once

#include "attention/backward/row_terms.cuh"

namespace tilewright::kernel {

using Scores = Accumulator<kTileM>;

static_assert(!kUserVariant || !ActiveVariants::Last::kChangesRows,
              "a variant's finish_row has no gradient");

class Derivatives {
 public:
  // Of two warps with the same keys, only one `leads`. The tile must outlive this.
  DEVICE Derivatives(const BackwardParameters& b, const KeyTile& tile, int strip, bool leads)
      : b_(b), p_(b.attention), tile_(tile), strip_(strip), leads_(leads) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!tile.sequence.is_attended(b, key(half))) holes_ |= 1 << half;
      columns_[half] = ActiveVariants::prepare_column(tile.sequence.batch, key(half), p_.variants);
    }
    if (kKeyMask && __any_sync(kWholeWarp, holes_ != 0)) holes_ |= kWarpHasHoles;
  }

  // As much as needs only the products Q·K. `terms` is the step's RowTerms in shared memory.
  DEVICE void weigh(Scores& scores, const Step& step, u32 terms) {
    if constexpr (ActiveVariants::kChangesScores) {
      hidden_ = 0;
      hide(step, [&](int i, bool is_hidden) { hidden_ |= u64(is_hidden) << i; });
    } else {
      if constexpr (kAdditiveMask) add_bias(scores, step);
      hide(step,
           [&](int i, bool is_hidden) { scores[i] = is_hidden ? minus_infinity() : scores[i]; });
#pragma unroll
      for (int sixteen = 0; sixteen < kTileM / 16; ++sixteen) {
        const Normalizers by(terms, sixteen, !kFoldsTerms);
#pragma unroll
        for (int i = 8 * sixteen; i < 8 * sixteen + 8; ++i) scores[i] = weight_of(scores[i], by, i);
      }
    }
  }

  // Leaves the weights that dV takes in `scores`, and turns dP into dS.
  DEVICE void differentiate(Scores& scores, Scores& gradients, const Step& step, u32 terms) const {
#pragma unroll
    for (int sixteen = 0; sixteen < kTileM / 16; ++sixteen) {
      const FourTerms minus_delta(terms, kFoldsTerms ? kNoTerm : RowTerms::kDelta, sixteen);
      const FourTerms random(terms, kDropout ? RowTerms::kDropoutBits : kNoTerm, sixteen);
      const Normalizers by(terms, sixteen, ActiveVariants::kChangesScores);
#pragma unroll
      for (int i = 8 * sixteen; i < 8 * sixteen + 8; ++i) {
        float slope = 1;
        if constexpr (ActiveVariants::kChangesScores) {
          scores[i] = weight_of(changed(scores[i], step, i, slope), by, i);
        }
        const bool is_kept = !kDropout || p_.dropout.keeps(random.bits(i), key(half_of(i)));
        if constexpr (kDropout) gradients[i] = is_kept ? gradients[i] * p_.dropout.factor : 0;
        if constexpr (!kFoldsTerms) gradients[i] += minus_delta[i];
        gradients[i] *= scores[i];
        if constexpr (kMaskGradient) add_to_mask(gradients[i], step, i);
        // A function need have no slope where its weight is 0.
        if constexpr (ActiveVariants::kChangesScores) gradients[i] *= scores[i] == 0 ? 0 : slope;
        if (!is_kept) scores[i] = 0;
      }
    }
  }

 private:
  static constexpr u32 kWarpHasHoles = 4;
  static constexpr auto kNoTerm = RowTerms::kNone;

  struct Normalizers {
    FourTerms lse, excess;

    DEVICE Normalizers(u32 terms, int sixteen, bool are_used)
        : lse(terms, are_used ? RowTerms::kLse : kNoTerm, sixteen),
          excess(terms, are_used && kAdditiveMask ? RowTerms::kExcess : kNoTerm, sixteen) {}
  };

  // A score arrives scaled if a bias or a variant has changed it.
  DEVICE float weight_of(float score, const Normalizers& by, int i) const {
    if constexpr (kFoldsTerms) return exp2_fast(score * p_.scale_log2);
    constexpr bool kIsScaled = kAdditiveMask || ActiveVariants::kChangesScores;
    if constexpr (kAdditiveMask || kUserVariant) {
      const float below = kIsScaled ? score + by.lse[i] : fmaf(score, p_.scale, by.lse[i]);
      return exp2_fast(fmaf(below, kLog2E, -by.excess[i]));
    }
    return exp2_fast(fmaf(score, kIsScaled ? kLog2E : p_.scale_log2, by.lse[i]));
  }

  DEVICE int key(int half) const { return tile_.first_key() + 16 * strip_ + row_of_half(half); }
  DEVICE Key<ActiveVariants::Column> whole_key(int i) const {
    return {key(half_of(i)), key(half_of(i)), 0, columns_[half_of(i)]};
  }
  static DEVICE int query(const Step& step, int i) {
    return step.first_query() + lane_column() + column_of(i);
  }
  DEVICE RowIndex row(const Step& step, int i) const {
    return tile_.sequence.index_of(step.head, query(step, i));
  }
  DEVICE float bias(const Step& step, int i) const {
    return bias_at(p_.mask, row(step, i), key(half_of(i)));
  }

  DEVICE void add_bias(Scores& scores, const Step& step) const {
    if (step.is(Step::kMixed)) {
#pragma unroll
      for (int i = 0; i < kTileM / 2; ++i) scores[i] = fmaf(scores[i], p_.scale, bias(step, i));
    } else {
#pragma unroll
      for (float& score : scores) score *= p_.scale;
    }
  }

  DEVICE float changed(float product, const Step& step, int i, float& slope) const {
    const auto prepared = ActiveVariants::prepare(row(step, i), p_.variants);
    slope = ActiveVariants::slope({product, p_.scale}, prepared, whole_key(i), p_.variants);
    float score = ActiveVariants::score({product, p_.scale}, prepared, whole_key(i), p_.variants);
    if (kAdditiveMask && step.is(Step::kMixed)) score += bias(step, i);
    const bool is_hidden = (hidden_ >> i & 1) != 0 || query(step, i) >= tile_.sequence.tokens;
    return is_hidden ? minus_infinity() : score;
  }

  // Tells `visit` of the elements that some mask may hide.
  template <class Visit>
  DEVICE void hide(const Step& step, Visit visit) const {
    const auto for_each = [&](auto is_hidden) {
#pragma unroll
      for (int i = 0; i < kTileM / 2; ++i) visit(i, is_hidden(i));
    };
    const u32 flags = kBlockMask ? step.flags >> 2 * strip_ : kKept | kAsksVariants;
    const bool is_kept = (flags & kKept) != 0;
    if (step.is(Step::kEdge) || (kKeyMask && holes_ != 0) || !is_kept) [[unlikely]] {
      Span seeing[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Span queries = tile_.sequence.mask.seeing({key(half), key(half) + 1});
        const int origin = query(step, 0);
        seeing[half] = {queries.begin - origin, queries.end - origin};
        if ((holes_ >> half & 1) != 0 || !is_kept) seeing[half].end = 0;
      }
      for_each([&](int i) { return !seeing[half_of(i)].holds(column_of(i)); });
    }
    if (kMaskBytes == 1 && step.is(Step::kMixed))
      for_each([&](int i) { return bias(step, i) != 0; });
    if (ActiveVariants::kHidesKeys && (flags & kAsksVariants) != 0) {
      for_each([&](int i) {
        return !ActiveVariants::is_visible(ActiveVariants::prepare(row(step, i), p_.variants),
                                           whole_key(i), p_.variants);
      });
    }
  }

  DEVICE void add_to_mask(float gradient, const Step& step, int i) const {
    const Gradients& g = b_.gradients;
    const Sequence& sequence = tile_.sequence;
    if (!leads_ || query(step, i) >= sequence.tokens || key(half_of(i)) >= sequence.mask.keys.end)
      return;
    add_to(reinterpret_cast<float*>(g.d_mask.at(sequence.batch, step.head,
                                                min(query(step, i), g.d_mask_rows - 1),
                                                min(key(half_of(i)), g.d_mask_columns - 1))),
           gradient);
  }

  const BackwardParameters& b_;
  const AttentionParameters& p_;
  const KeyTile& tile_;
  const int strip_;
  const bool leads_;
  u32 holes_ = 0;  // a bit for each half whose key the padding mask hides, and kWarpHasHoles
  u64 hidden_;     // a bit for each element
  ActiveVariants::Column columns_[2];
};

}  // namespace tilewright::kernel
