// Where a head goes once it has been turned: to its output, or under kAppends a key to its slot of
// a paged cache. The launch's last CTAs take the values to theirs.
#pragma once

#include "common/ptx/basic.cuh"
#include "rotary/columns.cuh"
#include "rotary/parameters.cuh"

namespace tilewright::kernel {

// One head of one token. A slot outside the cache, such as a padding token's -1, takes nothing.
class CachedHead {
 public:
  DEVICE CachedHead(const AppendParameters& p, const Cache& cache, int batch, int token, int head)
      : scale_(kFp8Cache ? cache.scale.of(head) : 1) {
    const i64 index = batch * p.slots_stride + token;
    const i64 slot = p.slots.type == Type::int32 ? static_cast<const int*>(p.slots.data)[index]
                                                 : static_cast<const i64*>(p.slots.data)[index];
    if (slot >= 0 && slot < p.slot_count)
      row_ = cache.rows.at(p.page_size.quotient(slot), p.page_size.remainder(slot), head);
  }

  DEVICE void store(int vector, const Channels& values) const {
    if (row_ == nullptr) return;
    if constexpr (kFp8Cache) {
      reinterpret_cast<Codes*>(row_)[vector] = quantized(values);
    } else {
      reinterpret_cast<Channels*>(row_)[vector] = values;
    }
  }

 private:
  struct alignas(kVector) Codes {
    u8 at[kVector];
  };

  DEVICE Codes quantized(const Channels& values) const {
    const auto at = [&](int i) {
      return __fdiv_rn(to_float(values.at[min(i, kVector - 1)]), scale_);
    };
    u32 words[ceil_div(kVector, 4)];
#pragma unroll
    for (int i = 0; i < kVector; i += 4)
      words[i / 4] = to_fp8(at(i), at(i + 1), at(i + 2), at(i + 3));
    Codes codes;
    memcpy(&codes, words, sizeof codes);
    return codes;
  }

  char* row_ = nullptr;
  const float scale_;
};

DEVICE void store_column(const RotaryParameters& p, Column column, const Channels (&both)[2],
                         bool is_key, int batch, int token, int head) {
  if (kAppends && is_key) {
    const CachedHead cached(p.append, p.append.keys, batch, token, head);
    cached.store(column.first, both[0]);
    if (column.has_second()) cached.store(column.second, both[1]);
  } else {
    column.store(both, is_key ? p.k_out.at(batch, token, head) : p.q_out.at(batch, token, head));
  }
}

// Whether this CTA is one for the values, of which each thread then takes a vector.
DEVICE bool appends_values(const RotaryParameters& p) {
  constexpr u32 kVectors = max(kHeadDimV / kVector, 1), kOfToken = max(kKvHeads, 1) * kVectors;
  if (kHeadDimV == 0 || blockIdx.x < p.append.first_value_cta) return false;
  const u64 index = u64(blockIdx.x - p.append.first_value_cta) * kThreads + threadIdx.x;
  const int flat_token = index / kOfToken;
  const int head = u32(index % kOfToken) / kVectors, vector = index % kVectors;
  if (flat_token >= p.tokens) return true;
  const int batch = p.seq_len.quotient(flat_token), token = p.seq_len.remainder(flat_token);
  const Channels values =
      read(reinterpret_cast<const Channels*>(p.append.v.at(batch, token, head)) + vector);
  CachedHead(p.append, p.append.values, batch, token, head).store(vector, values);
  return true;
}

}  // namespace tilewright::kernel
