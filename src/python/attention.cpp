// torch.ops.tilewright.attention, general_attention, attention_into, sparse_attention, sdpa and
// flex_attention.

#include <optional>

#include "attention_options.h"
#include "libtorch/dispatcher.h"

namespace tilewright::python {
namespace {

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, bool causal,
                 std::optional<double> scale, const std::string& precision) {
  Call call(causal, scale, precision);
  call.set_inputs(view_of("q", q), view_of("k", k), view_of("v", v));
  call.set_cache(std::nullopt, std::nullopt);
  Tensor out = call.allocate_out();
  call.launch();
  return out;
}

constexpr std::string_view kGeneralArguments =
    "Tensor q, Tensor k, Tensor v, bool causal=False, float? scale=None, "
    "str precision='exact', bool top_left=False, int? window=None, float? softcap=None, "
    "Tensor? key_mask=None, Tensor? kv_lens=None, Tensor? cu_seqlens_q=None, "
    "Tensor? cu_seqlens_k=None, SymInt max_seq_len=0, SymInt max_kv_len=0, "
    "Tensor? block_table=None, bool return_lse=False, bool may_copy=False, Tensor? sinks=None, "
    "Tensor? mask=None, Tensor? block_mask=None, int block_m=128, int block_n=128, "
    "Tensor? k_scale=None, Tensor? v_scale=None, bool deterministic=False";

// In that order.
struct General {
  Tensor q, k, v;
  bool causal;
  std::optional<double> scale;
  std::string precision;
  bool top_left;
  std::optional<std::int64_t> window;
  std::optional<double> softcap;
  OptionalTensor key_mask, kv_lens, cu_seqlens_q, cu_seqlens_k;
  std::int64_t max_seq_len, max_kv_len;
  OptionalTensor block_table;
  bool return_lse, may_copy;
  OptionalTensor sinks, mask, block_mask;
  std::int64_t block_m, block_n;
  OptionalTensor k_scale, v_scale;
  bool deterministic;

  void unbox(const torch::Slot* stack) {
    torch::unbox_into(stack, q, k, v, causal, scale, precision, top_left, window, softcap, key_mask,
                      kv_lens, cu_seqlens_q, cu_seqlens_k, max_seq_len, max_kv_len, block_table,
                      return_lse, may_copy, sinks, mask, block_mask, block_m, block_n, k_scale,
                      v_scale, deterministic);
  }

  Call call(Copies& copies) const {
    Call made(causal, scale, precision);
    made.family()["lse"] = return_lse;
    made.family()["deterministic"] = deterministic;
    Masking{top_left,     window,      softcap,    sinks,       key_mask,   kv_lens, cu_seqlens_q,
            cu_seqlens_k, max_seq_len, max_kv_len, block_table, block_mask, block_m, block_n}
        .apply(made);
    const auto input = [&](std::string_view name, const Tensor& tensor) {
      return may_copy ? copies.readable(name, tensor) : view_of(name, tensor);
    };
    made.set_inputs(input("q", q), input("k", k), input("v", v), block_table.has_value());
    made.set_cache(k_scale, v_scale);
    if (mask) made.set_mask(*mask);
    return made;
  }
};

std::vector<Tensor> general_attention(const General& arguments) {
  Copies copies;
  Call call = arguments.call(copies);
  std::vector<Tensor> outputs{call.allocate_out()};
  if (arguments.return_lse) outputs.push_back(call.allocate_lse());
  call.launch();
  return outputs;
}

void attention_into(const Tensor& out, const OptionalTensor& lse, const General& arguments) {
  Copies copies;
  Call call = arguments.call(copies);
  call.tensor(TW_ATTENTION_OUT) = with_an_axis(view_of("out", out));
  call.set(TW_ATTENTION_LSE, "lse", lse);
  call.launch();
}

// Gives the output, the log-sum-exp and the chosen blocks.
std::vector<Tensor> sparse_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                     double density, std::int64_t dense_tokens,
                                     std::int64_t block_m, std::int64_t block_n,
                                     std::optional<double> scale, const std::string& precision,
                                     const OptionalTensor& key_mask, std::int64_t output_order) {
  Call call(false, scale, precision);
  call.family()["density"] = true;
  call.family()["key_mask"] = key_mask.has_value();
  set_block_size(call.family(), block_m, block_n);
  call.scalar(TW_ATTENTION_DENSITY) = density;
  call.scalar(TW_ATTENTION_DENSE_TOKENS) = static_cast<double>(dense_tokens);
  Copies copies;
  if (key_mask) call.tensor(TW_ATTENTION_KEY_MASK) = copies.readable("key_mask", *key_mask);
  call.set_inputs(copies.readable("q", q), copies.readable("k", k), copies.readable("v", v));
  std::vector<Tensor> outputs{allocate_in_order(call, q, static_cast<OutputOrder>(output_order)),
                              call.allocate_lse(), call.allocate_block_mask()};
  call.launch();
  return outputs;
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
            const std::string& precision, std::int64_t output_order, const OptionalTensor& mask,
            bool deterministic) {
  Call call(is_causal, scale, precision);
  call.family()["deterministic"] = deterministic;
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

std::vector<Tensor> flex_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                   std::optional<double> scale, bool return_lse,
                                   const std::string& precision, const std::string& variant,
                                   const std::vector<Tensor>& captured,
                                   const std::vector<double>& numbers,
                                   const std::vector<Tensor>& lists, std::int64_t block_m,
                                   std::int64_t block_n, bool deterministic) {
  Call call(false, scale, precision);
  call.family()["deterministic"] = deterministic;
  call.family()["lse"] = return_lse;
  Functions{variant, captured, numbers, lists, block_m, block_n}.apply(call);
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
  torch::define_op(fmt::format("general_attention({}) -> Tensor[]", kGeneralArguments).c_str(),
                   torch::boxed<general_attention>);
  torch::define_op(
      fmt::format("attention_into(Tensor(a!) out, Tensor(b!)? lse, {}) -> ()", kGeneralArguments)
          .c_str(),
      torch::boxed<attention_into>);
  torch::define_op(
      "sparse_attention(Tensor q, Tensor k, Tensor v, float density, SymInt dense_tokens=0, "
      "int block_m=128, int block_n=128, float? scale=None, str precision='exact', "
      "Tensor? key_mask=None, int output_order=1) -> Tensor[]",
      torch::boxed<sparse_attention>);
  torch::define_op(
      "sdpa(Tensor query, Tensor key, Tensor value, Tensor? key_mask=None, bool is_causal=False, "
      "float? scale=None, str precision='exact', int output_order=0, Tensor? mask=None, "
      "bool deterministic=False) -> Tensor",
      torch::boxed<sdpa>);
  torch::define_op(
      "flex_attention(Tensor query, Tensor key, Tensor value, float? scale, bool return_lse, "
      "str precision, str variant, Tensor[] captured, float[] numbers, Tensor[] lists, "
      "int block_m, int block_n, bool deterministic=False) -> Tensor[]",
      torch::boxed<flex_attention>);
}

}  // namespace tilewright::python
