// torch.ops.tilewright.attention, general_attention, sdpa and flex_attention.

#include <array>
#include <atomic>
#include <bit>
#include <optional>

#include "attention_call.h"
#include "libtorch/dispatcher.h"

namespace tilewright::python {
namespace {

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, bool causal,
                 std::optional<double> scale, const std::string& precision) {
  Call call(causal, scale, precision);
  call.set_inputs(view_of("q", q), view_of("k", k), view_of("v", v));
  Tensor out = call.allocate_out();
  call.launch();
  return out;
}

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

std::vector<Tensor> general_attention(
    const Tensor& q, const Tensor& k, const Tensor& v, bool causal, std::optional<double> scale,
    const std::string& precision, bool top_left, std::optional<std::int64_t> window,
    std::optional<double> softcap, const OptionalTensor& key_mask, const OptionalTensor& kv_lens,
    const OptionalTensor& cu_seqlens_q, const OptionalTensor& cu_seqlens_k,
    std::int64_t max_seq_len, std::int64_t max_kv_len, const OptionalTensor& block_table,
    bool return_lse, bool may_copy, const OptionalTensor& sinks, const OptionalTensor& mask,
    const OptionalTensor& block_mask, std::int64_t block_m, std::int64_t block_n) {
  if (window && *window < 1) refuse("window must be at least 1, or None, not {}", *window);
  if (softcap && !(*softcap > 0)) refuse("softcap must be positive, or None, not {}", *softcap);
  Call call(causal, scale, precision);
  call.scalar(TW_ATTENTION_SOFTCAP) = softcap.value_or(0);
  call.scalar(TW_ATTENTION_MAX_SEQ_LEN) = static_cast<double>(max_seq_len);
  call.scalar(TW_ATTENTION_MAX_KV_LEN) = static_cast<double>(max_kv_len);

  Family& family = call.family();
  family["top_left"] = top_left;
  family.window = window ? window_of_family(*window) : 0;
  call.scalar(TW_ATTENTION_WINDOW) = static_cast<double>(window.value_or(0));
  family["softcap"] = softcap.has_value();
  family["lse"] = return_lse;
  family["key_mask"] = call.set(TW_ATTENTION_KEY_MASK, "key_mask", key_mask);
  family["sinks"] = call.set(TW_ATTENTION_SINKS, "sinks", sinks);
  family["kv_lens"] = call.set(TW_ATTENTION_KV_LENS, "kv_lens", kv_lens);
  family["packed"] = call.set(TW_ATTENTION_CU_SEQLENS_Q, "cu_seqlens_q", cu_seqlens_q);
  family["block_mask"] = call.set(TW_ATTENTION_BLOCK_MASK, "block_mask", block_mask);
  if (block_mask) {
    if ((block_m != 64 && block_m != 128) || (block_n != 64 && block_n != 128)) {
      refuse("each side of block_size must be 64 or 128, not ({}, {})", block_m, block_n);
    }
    family.block_m = block_m;
    family.block_n = block_n;
  }
  call.set(TW_ATTENTION_CU_SEQLENS_K, "cu_seqlens_k", cu_seqlens_k);
  const bool is_paged = call.set(TW_ATTENTION_BLOCK_TABLE, "block_table", block_table);
  check_companions(family, cu_seqlens_k.has_value(), is_paged);
  Copies copies;
  const auto input = [&](std::string_view name, const Tensor& tensor) {
    return may_copy ? copies.readable(name, tensor) : view_of(name, tensor);
  };
  call.set_inputs(input("q", q), input("k", k), input("v", v), is_paged);
  if (mask) call.set_mask(*mask);

  std::vector<Tensor> outputs{call.allocate_out()};
  if (return_lse) outputs.push_back(call.allocate_lse());
  call.launch();
  return outputs;
}

// The order of an output's axes in memory. Each of PyTorch's SDPA kernels has its own.
enum class OutputOrder : std::uint8_t { as_query, tokens_first, heads_first };

TwTensor sdpa_output(const TwTensor& query, OutputOrder order) {
  if (order == OutputOrder::as_query) return dense_in_its_order(query);
  if (order == OutputOrder::heads_first) return dense(query);
  return transposed(dense(transposed(query, 1, 2)), 1, 2);
}

// On [batch, heads, tokens, head_dim]. Swapping axes here saves Python four transposes.
void set_heads_first(Call& call, Copies& copies, const Tensor& query, const Tensor& key,
                     const Tensor& value) {
  const auto tokens_first = [&](std::string_view name, const Tensor& tensor) {
    const TwTensor view = copies.readable(name, tensor);
    expect_rank(name, view, 4, "[batch, heads, tokens, head_dim]");
    return transposed(view, 1, 2);
  };
  call.set_inputs(tokens_first("query", query), tokens_first("key", key),
                  tokens_first("value", value));
}

Tensor allocate_heads_first(Call& call, const Tensor& query, OutputOrder order) {
  TwTensor like = view_of("query", query);
  like.shape[3] = call.family().head_dim_v;
  TwTensor out = sdpa_output(like, order);
  Tensor result = allocate(out);
  call.tensor(TW_ATTENTION_OUT) = transposed(out, 1, 2);
  return result;
}

Tensor sdpa(const Tensor& query, const Tensor& key, const Tensor& value,
            const OptionalTensor& key_mask, bool is_causal, std::optional<double> scale,
            const std::string& precision, std::int64_t output_order, const OptionalTensor& mask) {
  Call call(is_causal, scale, precision);
  call.family()["top_left"] = true;
  call.family()["key_mask"] = key_mask.has_value();
  Copies copies;
  if (key_mask) call.tensor(TW_ATTENTION_KEY_MASK) = copies.readable("key_mask", *key_mask);
  set_heads_first(call, copies, query, key, value);
  if (mask) call.set_mask(*mask);

  // Only PyTorch's math backend takes channels that lie apart.
  const bool is_for_math = query.stride(3) != 1 || key.stride(3) != 1 || value.stride(3) != 1;
  Tensor out = allocate_heads_first(
      call, query, is_for_math ? OutputOrder::heads_first : static_cast<OutputOrder>(output_order));
  call.launch();
  return out;
}

// `lists` are none, the first two, or all four of a BlockMask's for the keys.
std::vector<Tensor> flex_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                   std::optional<double> scale, bool return_lse,
                                   const std::string& precision, const std::string& variant,
                                   const std::vector<Tensor>& captured,
                                   const std::vector<double>& numbers,
                                   const std::vector<Tensor>& lists, std::int64_t block_m,
                                   std::int64_t block_n) {
  constexpr std::array kListNames{"kv_num_blocks", "kv_indices", "full_kv_num_blocks",
                                  "full_kv_indices"};
  if (variant.find_first_of(" =") != std::string::npos) refuse("variant must be one word");
  Call call(false, scale, precision);
  Family& family = call.family();
  family.variant = variant;
  family["lse"] = return_lse;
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
  Copies copies;
  set_heads_first(call, copies, query, key, value);
  std::vector<Tensor> outputs{allocate_heads_first(call, query, OutputOrder::as_query)};
  if (return_lse) outputs.push_back(call.allocate_lse());
  call.launch();
  return outputs;
}

}  // namespace

void define_attention_ops() {
  torch::define_op(
      "attention(Tensor q, Tensor k, Tensor v, bool causal=False, float? scale=None, "
      "str precision='exact') -> Tensor",
      torch::boxed<attention>);
  torch::define_op(
      "general_attention(Tensor q, Tensor k, Tensor v, bool causal=False, float? scale=None, "
      "str precision='exact', bool top_left=False, int? window=None, float? softcap=None, "
      "Tensor? key_mask=None, Tensor? kv_lens=None, Tensor? cu_seqlens_q=None, "
      "Tensor? cu_seqlens_k=None, SymInt max_seq_len=0, SymInt max_kv_len=0, "
      "Tensor? block_table=None, bool return_lse=False, bool may_copy=False, Tensor? sinks=None, "
      "Tensor? mask=None, Tensor? block_mask=None, int block_m=128, int block_n=128) "
      "-> Tensor[]",
      torch::boxed<general_attention>);
  torch::define_op(
      "sdpa(Tensor query, Tensor key, Tensor value, Tensor? key_mask=None, bool is_causal=False, "
      "float? scale=None, str precision='exact', int output_order=0, Tensor? mask=None) -> Tensor",
      torch::boxed<sdpa>);
  torch::define_op(
      "flex_attention(Tensor query, Tensor key, Tensor value, float? scale, bool return_lse, "
      "str precision, str variant, Tensor[] captured, float[] numbers, Tensor[] lists, "
      "int block_m, int block_n) -> Tensor[]",
      torch::boxed<flex_attention>);
}

}  // namespace tilewright::python
