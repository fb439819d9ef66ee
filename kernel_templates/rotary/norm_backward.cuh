// The gradients of norm.cuh. With g the output's gradient turned back, and n the normalised input:
//
//   dx = (g w - n mean(g w n) - mean(g w)) / deviation      the last term is LayerNorm's
//   dw = sum(g n);  db = sum(g)                             over all rows
//
// A CTA walks over rows of q or of k, so a thread keeps its channels and their sums. No sum is
// atomic, and equal inputs give equal bits.
#include "rotary/normalize.cuh"
#include "rotary/tables.cuh"

namespace tilewright::kernel {

constexpr int kTeams = kThreads / kLanes;
constexpr int kAffineSums = kCentres ? 2 : 1;

class NormGradients {
 public:
  DEVICE NormGradients(const NormBackwardParameters& b, bool is_key)
      : b_(b), p_(b.rotary), is_key_(is_key) {
    first_rows().for_each_vector([&](int row, int step, int which) {
      if (row > 0) return;
      weights_[step][which] =
          load_weights(p_.affine[is_key], first_rows().vector(step, which), p_.weight_offset);
    });
  }

  DEVICE void take(const Share& share) {
    Held inputs, gradients;
    share.load(inputs, is_key_ ? p_.k : p_.q);
    share.load(gradients, b_.d_outs[is_key_]);
    turn_back(share, gradients);

    float means[kHeadsPerThread] = {};
    if (kCentres) share.average(means, inputs, [](int, float x) { return x; });
    float sums[kHeadsPerThread * kTerms] = {};
    share.for_each_vector([&](int row, int step, int which) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float x = to_float(inputs[row][step][which].at[i]) - means[row];
        const float g = to_float(gradients[row][step][which].at[i]) * weights_[step][which].at[i];
        sums[row * kTerms + kSquares] += x * x;
        sums[row * kTerms + kProducts] += g * x;
        if constexpr (kCentres) sums[row * kTerms + kGradients] += g;
      }
    });
    share.average(sums);

    share.for_each_vector([&](int row, int step, int which) {
      Channels& g = gradients[row][step][which];
      g = differentiate(inputs[row][step][which], g, means[row], sums + row * kTerms, step, which);
    });
    const Rows& out = is_key_ ? p_.k_out : p_.q_out;
    share.for_each_column([&](int row, int step) {
      share.column(step).store(gradients[row][step],
                               out.at(share.batch, share.token, share.head(row, step)));
    });
  }

  // Adds up the CTA's teams.
  DEVICE void store_sums(float* to) const {
    __shared__ Floats of_threads[kTeams > 1 ? kThreads : 1];
    const Share share = first_rows();
#pragma unroll
    for (int index = 0; index < kAffineSums * kSteps * 2; ++index) {
      const int kind = index / (2 * kSteps), step = index / 2 % kSteps, which = index % 2;
      Floats sum = sums_[kind][step][which];
      if (kTeams > 1) __syncthreads(), of_threads[threadIdx.x] = sum, __syncthreads();
      if (threadIdx.x >= kLanes || !share.holds(0, step) ||
          (which == 1 && !share.column(step).has_second())) {
        continue;
      }
#pragma unroll 4
      for (int team = 1; team < kTeams; ++team) {
#pragma unroll
        for (int i = 0; i < kVector; ++i)
          sum.at[i] += of_threads[team * kLanes + threadIdx.x].at[i];
      }
      reinterpret_cast<Floats*>(to + kind * row_width(is_key_))[share.vector(step, which)] = sum;
    }
  }

 private:
  enum Term { kSquares, kProducts, kGradients, kTerms = kGradients + kCentres };

  DEVICE Share first_rows() const { return {p_, is_key_, 0, 0}; }

  DEVICE void turn_back(const Share& share, Held& gradients) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (!share.rotates(step)) continue;
      const CosSin<kFp32Tables> by = load_angles(p_, share.batch, share.token, share.column(step));
#pragma unroll
      for (auto& row : gradients) rotate_column(row[step], by);
    }
  }

  DEVICE Channels differentiate(const Channels& input, const Channels& gradient, float mean,
                                const float* terms, int step, int which) {
    const float factor = rsqrtf(terms[kSquares] + p_.eps), along = terms[kProducts] * factor;
    Floats result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float n = (to_float(input.at[i]) - mean) * factor, g = to_float(gradient.at[i]);
      const float common = kCentres ? terms[kGradients] : 0;
      result.at[i] = (g * weights_[step][which].at[i] - n * along - common) * factor;
      sums_[0][step][which].at[i] += g * n;
      if constexpr (kCentres) sums_[kAffineSums - 1][step][which].at[i] += g;
    }
    return rounded(result);
  }

  const NormBackwardParameters& b_;
  const RotaryParameters& p_;
  const bool is_key_;
  Floats weights_[kSteps][2];
  Floats sums_[kAffineSums][kSteps][2] = {};
};

// The first CTAs take q, and the others k.
extern "C" __global__ __launch_bounds__(kThreads) void norm_backward(
    const __grid_constant__ NormBackwardParameters b) {
  let_later_kernels_start();
  const bool is_key = kKvHeads > 0 && blockIdx.x >= b.affine[0].ctas;
  const AffineGradients& affine = b.affine[is_key];
  const int cta = blockIdx.x - (is_key ? b.affine[0].ctas : 0);
  const i64 teams = i64(b.rotary.tokens) * (is_key ? kKeyTeams : kQueryTeams);

  wait_for_earlier_kernels();
  NormGradients gradients(b, is_key);
  for (i64 first = cta * kTeams; first < teams; first += affine.ctas * kTeams) {
    const u64 team = first + threadIdx.x / kLanes;
    const int token = is_key ? team / max(kKeyTeams, 1) : team / kQueryTeams;
    gradients.take(
        {b.rotary, is_key, token, int(team - u64(token) * (is_key ? kKeyTeams : kQueryTeams))});
  }
  if (affine.partials != nullptr)
    gradients.store_sums(affine.partials + i64(cta) * kAffineSums * row_width(is_key));
}

// A CTA for some channels of one parameter, those of q first.
extern "C" __global__ __launch_bounds__(NormBackwardParameters::kSumThreads) void sum_partials(
    const __grid_constant__ NormBackwardParameters b) {
  constexpr int kChannels = NormBackwardParameters::kSumChannels;
  constexpr int kGroups = NormBackwardParameters::kSumThreads / kChannels;
  __shared__ float of_groups[kGroups][kChannels];
  let_later_kernels_start();
  const int of_q = ceil_div(kAffineSums * row_width(false), kChannels);
  const bool is_key = blockIdx.x >= of_q;
  const AffineGradients& affine = b.affine[is_key];
  const int width = row_width(is_key), group = threadIdx.x / kChannels;
  const int channel = (blockIdx.x - is_key * of_q) * kChannels + threadIdx.x % kChannels;
  float* const to = channel < width ? affine.weight : affine.bias;
  const bool is_wanted = channel < kAffineSums * width && to != nullptr;

  wait_for_earlier_kernels();
  float sum = 0;
#pragma unroll 8
  for (int cta = group; is_wanted && cta < affine.ctas; cta += kGroups)
    sum += affine.partials[i64(cta) * kAffineSums * width + channel];
  of_groups[group][threadIdx.x % kChannels] = sum;
  __syncthreads();
  if (group > 0 || !is_wanted) return;
#pragma unroll
  for (int other = 1; other < kGroups; ++other) sum += of_groups[other][threadIdx.x];
  to[channel < width ? channel : channel - width] = sum;
}

}  // namespace tilewright::kernel
