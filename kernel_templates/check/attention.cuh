// Attention as it is defined, in fp32: a warp takes one row, and one key at a time.
#include "check/attention_rules.cuh"

namespace tilewright::kernel {

extern "C" __global__ void reference(const __grid_constant__ AttentionReferenceParameters p) {
  const int row = int(thread_index() / 32), token = row / p.heads, head = row % p.heads;
  if (token >= p.tokens) return;
  const Sequence sequence = sequence_at(p, sequence_holding(p.cu_seqlens_q, p.seq_len, token));
  const RowIndex at{sequence.index, head, token - sequence.first_token};
  const Channels q(p.q, row, p.head_dim);
  const int kv_head = head / (p.heads / p.kv_heads);
  Channels sums;
  float most = minus_infinity(), total = 0;
  const auto add = [&](float score, float times, float factor, const Channels& value) {
    if (score == minus_infinity()) return;
    const float fade = __expf(most - fmaxf(most, score));
    most = fmaxf(most, score);
    const float weight = __expf(score - most);
    total = total * fade + weight * times;
    sums.add(weight * factor, value, fade);
  };
#pragma unroll 1
  for (int first = 0; first < sequence.keys; first += p.block_n) {
    const Block block = block_at(p, at, first);
    const bool is_pooled = p.approximates && block == Block::hidden;
    Channels pooled_values;
    float pooled_scores = 0, pooled = 0;
#pragma unroll 1
    for (int key = first; key < min(first + p.block_n, sequence.keys); ++key) {
      const Pair pair(p, sequence, at, key, is_pooled ? Block::full : block);
      if (pair.is_hidden()) continue;
      const i64 kv_row = slot_of(p, sequence, key) * p.kv_heads + kv_head;
      const float score = pair.score(q.dot({p.k, kv_row, p.head_dim}) * p.k_scale.of(kv_head));
      const Channels value(p.v, kv_row, p.head_dim_v, p.v_row_stride);
      if (is_pooled) {
        pooled_scores += score, ++pooled, pooled_values.add(1, value);
      } else {
        add(score, 1, pair.dropout(), value);
      }
    }
    if (pooled > 0) add(pooled_scores / pooled, pooled, 1, pooled_values);
  }

  const RowResult result = ActiveVariants::finish_row(
      {total == 0 ? 0 : 1 / total, most + __logf(total)}, at, p.variants);
  sums.write(p.out, row, p.head_dim_v, result.factor * p.v_scale.of(kv_head));
  if (p.lse && lane_index() == 0) p.lse[lse_index(p, sequence, at)] = result.lse;
}

}  // namespace tilewright::kernel
