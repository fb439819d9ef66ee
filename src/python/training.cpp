// torch.ops.tilewright.training_attention and attention_backward. Both take all that a call can
// have, with tokens before heads. tilewright/_training.py joins them for autograd.

#include "attention_options.h"
#include "libtorch/dispatcher.h"

namespace tilewright::python {
namespace {

constexpr std::string_view kArguments =
    "Tensor q, Tensor k, Tensor v, Tensor? sinks, Tensor? mask, bool causal, float? scale, "
    "bool top_left, int? window, float? softcap, Tensor? key_mask, Tensor? kv_lens, "
    "Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, SymInt max_seq_len, SymInt max_kv_len, "
    "Tensor? block_mask, int block_m, int block_n, str variant, Tensor[] captured, "
    "float[] numbers, Tensor[] lists, float dropout_p, Tensor? seed, int output_order, "
    "Tensor? block_table, bool deterministic";

// In that order.
struct Arguments {
  Tensor q, k, v;
  OptionalTensor sinks, mask;
  bool causal;
  std::optional<double> scale;
  bool top_left;
  std::optional<std::int64_t> window;
  std::optional<double> softcap;
  OptionalTensor key_mask, kv_lens, cu_seqlens_q, cu_seqlens_k;
  std::int64_t max_seq_len, max_kv_len;
  OptionalTensor block_mask;
  std::int64_t block_m, block_n;
  std::string variant;
  std::vector<Tensor> captured;
  std::vector<double> numbers;
  std::vector<Tensor> lists;
  double dropout_p;
  OptionalTensor seed;
  std::int64_t output_order;
  OptionalTensor block_table;
  bool deterministic;

  void unbox(const torch::Slot* stack) {
    torch::unbox_into(stack, q, k, v, sinks, mask, causal, scale, top_left, window, softcap,
                      key_mask, kv_lens, cu_seqlens_q, cu_seqlens_k, max_seq_len, max_kv_len,
                      block_mask, block_m, block_n, variant, captured, numbers, lists, dropout_p,
                      seed, output_order, block_table, deterministic);
  }
};

Call call_of(const Arguments& a, Copies& copies) {
  Call call(a.causal, a.scale, "exact");
  Masking{a.top_left,    a.window,       a.softcap,      a.sinks,       a.key_mask,
          a.kv_lens,     a.cu_seqlens_q, a.cu_seqlens_k, a.max_seq_len, a.max_kv_len,
          a.block_table, a.block_mask,   a.block_m,      a.block_n}
      .apply(call);
  Functions{a.variant, a.captured, a.numbers, a.lists, a.block_m, a.block_n}.apply(call);
  call.family()["dropout"] = call.set(TW_ATTENTION_DROPOUT_SEED, "seed", a.seed);
  call.family()["deterministic"] = a.deterministic;
  call.scalar(TW_ATTENTION_DROPOUT_P) = a.dropout_p;
  call.set_inputs(copies.readable("q", a.q), copies.readable("k", a.k), copies.readable("v", a.v),
                  a.block_table.has_value());
  if (a.mask) call.set_mask(*a.mask);
  return call;
}

// Gives the output and the log-sum-exp.
std::vector<Tensor> forward(const Arguments& a) {
  Copies copies;
  Call call = call_of(a, copies);
  // Here, and not when the gradient is due, a drop-in can still leave the call to PyTorch.
  constexpr std::int64_t kMaxHeadDim = 256;
  if (std::max(call.family().head_dim, call.family().head_dim_v) > kMaxHeadDim) {
    refuse("gradients and dropout take head sizes up to {}", kMaxHeadDim);
  }
  call.family()["lse"] = true;
  std::vector<Tensor> outputs{
      allocate_in_order(call, a.q, static_cast<OutputOrder>(a.output_order)), call.allocate_lse()};
  call.launch();
  return outputs;
}

// Gives dq, dk and dv, then the sinks' gradient if there are sinks, and the mask's if it is asked
// for. Those two are fp32.
std::vector<Tensor> backward(const Tensor& d_out, const OptionalTensor& d_lse, const Tensor& out,
                             const Tensor& lse, bool mask_grad, const Arguments& a) {
  if (mask_grad && !a.mask) refuse("mask_grad needs a mask");
  Copies copies;
  Call call = call_of(a, copies);
  Family& family = call.family();
  family.is_backward = true;
  family.mask_grad = mask_grad;
  family["lse"] = d_lse.has_value();
  call.tensor(TW_ATTENTION_D_OUT) = copies.readable("d_out", d_out);
  if (d_lse) call.tensor(TW_ATTENTION_D_LSE) = copies.readable("d_lse", *d_lse);
  call.tensor(TW_ATTENTION_OUT) = copies.readable("out", out);
  call.tensor(TW_ATTENTION_LSE) = view_of("lse", lse);

  std::vector<Tensor> gradients;
  const auto add = [&](TwAttentionTensor slot, TwTensor view, std::int32_t dtype) {
    view.dtype = dtype;
    gradients.push_back(allocate(view));
    call.tensor(slot) = with_an_axis(view);
  };
  add(TW_ATTENTION_DQ, dense_in_its_order(view_of("q", a.q)), family.dtype);
  add(TW_ATTENTION_DK, dense_in_its_order(view_of("k", a.k)), family.dtype);
  add(TW_ATTENTION_DV, dense_in_its_order(view_of("v", a.v)), family.dtype);
  if (a.sinks) add(TW_ATTENTION_D_SINKS, dense(view_of("sinks", *a.sinks)), TW_FP32);
  if (mask_grad) add(TW_ATTENTION_D_MASK, dense(view_of("mask", *a.mask)), TW_FP32);
  if (!call.has_queries()) {
    for (const Tensor& gradient : gradients) gradient.zero_();
  }
  call.launch();
  return gradients;
}

}  // namespace

void define_training_ops() {
  torch::define_op(fmt::format("training_attention({}) -> Tensor[]", kArguments).c_str(),
                   torch::boxed<forward>);
  torch::define_op(fmt::format("attention_backward(Tensor d_out, Tensor? d_lse, Tensor out, "
                               "Tensor lse, bool mask_grad, {}) -> Tensor[]",
                               kArguments)
                       .c_str(),
                   torch::boxed<backward>);
}

}  // namespace tilewright::python
