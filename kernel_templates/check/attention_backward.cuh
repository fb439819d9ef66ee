// Attention's gradients as they are defined, in fp32. A warp takes one row of dQ, or of dK and dV,
// or one head's sink, and one pair of a query and a key at a time.
#include "check/attention_rules.cuh"

namespace tilewright::kernel {

struct Query {
  RowIndex at;
  Channels q, d_out;
  float lse, delta;

  DEVICE Query(const BackwardReferenceParameters& b, const Sequence& sequence, int head, int query)
      : at{sequence.index, head, query} {
    const AttentionReferenceParameters& p = b.forward;
    const i64 row = i64(sequence.first_token + query) * p.heads + head;
    q = {p.q, row, p.head_dim}, d_out = {b.d_out, row, p.head_dim_v};
    lse = p.lse[lse_index(p, sequence, at)];
    delta =
        d_out.dot({p.out, row, p.head_dim_v}) - (b.d_lse ? b.d_lse[lse_index(p, sequence, at)] : 0);
  }
};

struct PairGradients {
  float weight = 0;    // after dropout
  float of_score = 0;  // and so of its bias
  float of_product = 0;

  DEVICE PairGradients(const Pair& pair, const Query& query, const Channels& k, const Channels& v) {
    const float product = query.q.dot(k), score = pair.score(product);
    if (score == minus_infinity() && query.lse == query.lse) return;
    const float plain = __expf(score - query.lse);
    weight = plain * pair.dropout();
    of_score = weight * query.d_out.dot(v) - plain * query.delta;
    of_product = of_score * pair.slope(product);
  }
};

DEVICE void differentiate_query(const BackwardReferenceParameters& b, int row) {
  const AttentionReferenceParameters& p = b.forward;
  const int token = row / p.heads, head = row % p.heads;
  const Sequence sequence = sequence_at(p, sequence_holding(p.cu_seqlens_q, p.seq_len, token));
  const Query query(b, sequence, head, token - sequence.first_token);
  Channels dq;
  Block block = Block::hidden;
#pragma unroll 1
  for (int key = 0; key < sequence.keys; ++key) {
    if (key % p.block_n == 0) block = block_at(p, query.at, key);
    const Pair pair(p, sequence, query.at, key, block);
    if (pair.is_hidden()) continue;
    const i64 kv_row = slot_of(p, sequence, key) * p.kv_heads + head / (p.heads / p.kv_heads);
    const Channels k(p.k, kv_row, p.head_dim);
    const PairGradients found(pair, query, k, {p.v, kv_row, p.head_dim_v});
    dq.add(found.of_product, k);
    if (b.d_mask.data && lane_index() == 0) {
      add_to(reinterpret_cast<float*>(b.d_mask.at(sequence.index, head, query.at.query, key)),
             found.of_score);
    }
  }
  dq.write(b.dq, row, p.head_dim, p.scale);
}

DEVICE void differentiate_key(const BackwardReferenceParameters& b, int row) {
  const AttentionReferenceParameters& p = b.forward;
  const int slot = row / p.kv_heads, group_size = p.heads / p.kv_heads;
  const Sequence sequence = sequence_at(p, sequence_holding(p.cu_seqlens_k, p.kv_len, slot));
  const int key = slot - sequence.first_key;
  const Channels k(p.k, row, p.head_dim), v(p.v, row, p.head_dim_v);
  Channels dk, dv;
#pragma unroll 1
  for (int i = 0; key < sequence.keys && i < sequence.queries * group_size; ++i) {
    const RowIndex at{sequence.index, row % p.kv_heads * group_size + i % group_size,
                      i / group_size};
    const Pair pair(p, sequence, at, key, block_at(p, at, key));
    // A row of NaN may spoil the keys that it does not see, as it does in any tile of a product.
    const float lse = p.lse[lse_index(p, sequence, at)];
    if (pair.is_hidden() && lse == lse) continue;
    const Query query(b, sequence, at.head, at.query);
    const PairGradients found(pair, query, k, v);
    dk.add(found.of_product, query.q);
    dv.add(found.weight, query.d_out);
  }
  dk.write(b.dk, row, p.head_dim, p.scale);
  dv.write(b.dv, row, p.head_dim_v, 1);
}

DEVICE void differentiate_sink(const BackwardReferenceParameters& b, int head) {
  const AttentionReferenceParameters& p = b.forward;
  float sum = 0;
#pragma unroll 1
  for (int token = 0; token < p.tokens; ++token) {
    const Sequence sequence = sequence_at(p, sequence_holding(p.cu_seqlens_q, p.seq_len, token));
    const Query query(b, sequence, head, token - sequence.first_token);
    sum -= __expf(load(b.sinks, head) - query.lse) * query.delta;
  }
  if (lane_index() == 0) b.d_sinks[head] = sum;
}

extern "C" __global__ void reference(const __grid_constant__ BackwardReferenceParameters b) {
  const AttentionReferenceParameters& p = b.forward;
  const int query_row = int(thread_index() / 32), key_row = query_row - p.tokens * p.heads;
  const int head = key_row - b.key_slots * p.kv_heads;
  if (key_row < 0) {
    differentiate_query(b, query_row);
  } else if (head < 0) {
    differentiate_key(b, key_row);
  } else if (b.d_sinks && head < p.heads) {
    differentiate_sink(b, head);
  }
}

}  // namespace tilewright::kernel
