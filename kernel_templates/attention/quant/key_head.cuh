// One head of keys of one sequence, as the launches before an 8-bit kernel see it.
#pragma once

#include "attention/quant/layout.cuh"

namespace tilewright::kernel {

// Keys that no query sees are never read: they may hold anything.
class KeyHead {
 public:
  DEVICE KeyHead(const QuantizedParameters& parameters, int index)
      : batch(parameters.kv_heads.quotient(index)),
        kv_head(parameters.kv_heads.remainder(index)),
        tokens(parameters.attention.seq_len),
        span{0, parameters.attention.kv_len},
        p_(parameters.attention),
        seen_(parameters.seen + i64(index) * parameters.seen_cells.value) {
    if constexpr (kPacked) {
      first_token_ = p_.cu_seqlens_q[batch], tokens = p_.cu_seqlens_q[batch + 1] - first_token_;
      first_key_ = p_.cu_seqlens_k[batch], span.end = p_.cu_seqlens_k[batch + 1] - first_key_;
    }
    if (kTopLeft) span.end = min(span.end, tokens);
    if (kListed) span.end = min(span.end, p_.lists.keys);
    if constexpr (kKeyMask) {
      const KeyMaskSummary summary = p_.key_mask.summaries[batch];
      span = overlap(span, summary.keys), has_holes_ = summary.has_holes;
    }
  }

  DEVICE bool attends(int key) const {
    return span.holds(key) && (!kListed || (seen_[u32(key) / 64] >> u32(key) % 64 & 1) != 0) &&
           (!has_holes_ || p_.key_mask.bytes[batch * p_.key_mask.stride + key] != 0);
  }

  // Of `count` keys from `key` on, or else the last of them.
  DEVICE int first_attended(int key, int count) const {
#pragma unroll 1
    for (; (kListed || has_holes_) && count > 1 && !attends(key); --count) ++key;
    return key;
  }

  // Of k or v.
  DEVICE const char* row(const Rows& tensor, int key) const {
    return tensor.at(batch, first_key_ + key, kv_head);
  }
  DEVICE const char* query(int token, int head_of_group) const {
    return p_.q.at(batch, first_token_ + token, kv_head * kGroupSize + head_of_group);
  }

  const int batch, kv_head;
  int tokens;
  Span span;

 private:
  const AttentionParameters& p_;
  const u64* const seen_;
  int first_token_ = 0, first_key_ = 0;
  bool has_holes_ = false;
};

}  // namespace tilewright::kernel
