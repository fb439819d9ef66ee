#include "attention_options.h"

#include <array>
#include <atomic>
#include <bit>

namespace tilewright::python {
namespace {

void check_companions(const Family& family, bool has_cu_seqlens_k, bool is_paged) {
  if (is_paged && !family["kv_lens"]) refuse("block_table needs kv_lens, the keys in use");
  const bool needs_cu_seqlens_k = family["packed"] && !is_paged;
  if (needs_cu_seqlens_k && !has_cu_seqlens_k) {
    refuse("cu_seqlens_q needs cu_seqlens_k, or a block_table");
  }
  if (has_cu_seqlens_k && !needs_cu_seqlens_k) {
    refuse("cu_seqlens_k goes with cu_seqlens_q, and without a block_table");
  }
}

// A family is never freed. A model has a window or two, and each gets its own, with its own
// winners. A program that keeps making up new ones shares a family among each doubling.
std::int64_t window_of_family(std::int64_t window) {
  static std::array<std::atomic<std::int64_t>, 16> first_windows;
  for (std::atomic<std::int64_t>& slot : first_windows) {
    std::int64_t held = slot.load(std::memory_order_relaxed);
    if ((held == 0 && slot.compare_exchange_strong(held, window)) || held == window) return window;
  }
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(window)));
}

}  // namespace

void set_block_size(Family& family, std::int64_t block_m, std::int64_t block_n) {
  if ((block_m != 64 && block_m != 128) || (block_n != 64 && block_n != 128)) {
    refuse("each side of block_size must be 64 or 128, not ({}, {})", block_m, block_n);
  }
  family.block_m = block_m;
  family.block_n = block_n;
}

void Masking::apply(Call& call) const {
  if (window && *window < 1) refuse("window must be at least 1, or None, not {}", *window);
  if (softcap && !(*softcap > 0)) refuse("softcap must be positive, or None, not {}", *softcap);
  call.scalar(TW_ATTENTION_SOFTCAP) = softcap.value_or(0);
  call.scalar(TW_ATTENTION_MAX_SEQ_LEN) = static_cast<double>(max_seq_len);
  call.scalar(TW_ATTENTION_MAX_KV_LEN) = static_cast<double>(max_kv_len);

  Family& family = call.family();
  family["top_left"] = top_left;
  family.window = window ? window_of_family(*window) : 0;
  call.scalar(TW_ATTENTION_WINDOW) = static_cast<double>(window.value_or(0));
  family["softcap"] = softcap.has_value();
  family["key_mask"] = call.set(TW_ATTENTION_KEY_MASK, "key_mask", key_mask);
  family["sinks"] = call.set(TW_ATTENTION_SINKS, "sinks", sinks);
  family["kv_lens"] = call.set(TW_ATTENTION_KV_LENS, "kv_lens", kv_lens);
  family["packed"] = call.set(TW_ATTENTION_CU_SEQLENS_Q, "cu_seqlens_q", cu_seqlens_q);
  family["block_mask"] = call.set(TW_ATTENTION_BLOCK_MASK, "block_mask", block_mask);
  if (block_mask) set_block_size(family, block_m, block_n);
  call.set(TW_ATTENTION_CU_SEQLENS_K, "cu_seqlens_k", cu_seqlens_k);
  const bool is_paged = call.set(TW_ATTENTION_BLOCK_TABLE, "block_table", block_table);
  check_companions(family, cu_seqlens_k.has_value(), is_paged);
}

void Functions::apply(Call& call) const {
  constexpr std::array kListNames{"kv_num_blocks", "kv_indices", "full_kv_num_blocks",
                                  "full_kv_indices"};
  if (variant.find_first_of(" =") != std::string::npos) refuse("variant must be one word");
  Family& family = call.family();
  family.variant = variant;
  family["block_lists"] = !lists.empty();
  if (!lists.empty()) {
    family.block_m = block_m;
    family.block_n = block_n;
  }
  for (std::size_t i = 0; i < lists.size(); ++i) {
    call.tensor(TW_ATTENTION_KV_NUM_BLOCKS + i) = view_of(kListNames.at(i), lists[i]);
  }
  for (std::size_t i = 0; i < captured.size(); ++i) {
    call.tensor(TW_ATTENTION_VARIANT_TENSORS + i) = with_an_axis(view_of_any(captured[i]));
  }
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    call.scalar(TW_ATTENTION_VARIANT_SCALARS + i) = numbers[i];
  }
}

TwTensor sdpa_output(const TwTensor& query, OutputOrder order) {
  if (order == OutputOrder::as_query) return dense_in_its_order(query);
  if (order == OutputOrder::heads_first) return dense(query);
  return transposed(dense(transposed(query, 1, 2)), 1, 2);
}

Tensor allocate_in_order(Call& call, const Tensor& q, OutputOrder order) {
  if (call.family()["packed"]) return call.allocate_out();
  TwTensor like = transposed(view_of("q", q), 1, 2);
  like.shape[3] = call.family().head_dim_v;
  return allocate(call.tensor(TW_ATTENTION_OUT) = transposed(sdpa_output(like, order), 1, 2));
}

}  // namespace tilewright::python
