// torch.ops.tilewright.rotary, and the other ops of the norm and rotary.

#include <array>
#include <optional>

#include "launcher.h"
#include "libtorch/dispatcher.h"
#include "tensors.h"

namespace tilewright::python {
namespace {

using OptionalTensor = std::optional<Tensor>;
using Views = std::array<TwTensor, TW_ROTARY_V_SCALE + 1>;

constexpr std::array<std::string_view, 3> kNorms{"none", "rms", "layer"};

struct Family {
  int device;
  std::int32_t dtype;
  std::int64_t heads, kv_heads, head_dim, rotary_dim;
  bool fp32_tables, interleaved, in_place, position_ids, wide_tables, complex_tables;
  std::int64_t norm;
  bool across_heads, rounds_twice, is_backward, append, fp8_cache;
  std::int64_t head_dim_v;

  bool operator==(const Family&) const = default;

  [[nodiscard]] std::string text() const {
    const std::string op =
        is_backward
            ? "rotary_backward"
            : fmt::format(
                  "rotary in_place={:d} rounds_twice={:d} append={:d} fp8_cache={:d} head_dim_v={}",
                  in_place, rounds_twice, append, fp8_cache, head_dim_v);
    return fmt::format(
        "{} heads={} kv_heads={} head_dim={} rotary_dim={} dtype={} fp32_tables={:d} "
        "interleaved={:d} position_ids={:d} wide_tables={:d} complex_tables={:d} "
        "norm={} across_heads={:d}",
        op, heads, kv_heads, head_dim, rotary_dim, dtype_name(dtype), fp32_tables, interleaved,
        position_ids, wide_tables, complex_tables, kNorms.at(norm), across_heads);
  }
};

// In the order of the schemas' arguments.
struct Call {
  Tensor q;
  OptionalTensor k, cos, sin;  // cos alone is a complex table, viewed as real
  bool interleaved = false;
  OptionalTensor position_ids{};
  bool wide_tables = false;
  std::int64_t norm = 0;  // of kNorms
  bool across_heads = false, rounds_twice = false;
  double eps = 0, weight_offset = 0;
  OptionalTensor q_norm{}, k_norm{}, q_bias{}, k_bias{};
  bool may_copy = false;  // inputs that the kernels cannot read

  void unbox(const torch::Slot* stack) {
    torch::unbox_into(stack, q, k, cos, sin, interleaved, position_ids, wide_tables, norm,
                      across_heads, rounds_twice, eps, weight_offset, q_norm, k_norm, q_bias,
                      k_bias, may_copy);
  }
};

constexpr std::string_view kRestOfACall =
    "Tensor? cos, Tensor? sin, bool interleaved=False, Tensor? position_ids=None, "
    "bool wide_tables=False, int norm=0, bool across_heads=False, bool rounds_twice=False, "
    "float eps=0.0, float weight_offset=0.0, Tensor? q_norm=None, Tensor? k_norm=None, "
    "Tensor? q_bias=None, Tensor? k_bias=None, bool may_copy=False";

TwTensor as_table(std::string_view name, TwTensor view) {
  if (view.rank == 2) {
    view.rank = 3;
    view.shape[2] = 1;
    view = transposed(view, 1, 2);
  }
  if (view.rank != 4) expect_rank(name, view, 3, "[positions, 1, pairs]");
  return view;
}

std::int64_t pairs_of(const Call& call, const Views& views) {
  const TwTensor& cos = views[TW_ROTARY_COS];
  return call.cos ? cos.shape[cos.rank - 1] / (call.wide_tables || !call.sin ? 2 : 1) : 0;
}

Views read_inputs(const Call& call, Copies& copies) {
  Views views{};
  const auto read = [&](TwRotaryTensor slot, std::string_view name, const Tensor& tensor) {
    return views[slot] =
               with_an_axis(call.may_copy ? copies.readable(name, tensor) : view_of(name, tensor));
  };
  const TwTensor q = read(TW_ROTARY_Q, "q", call.q);
  expect_rank("q", q, 4, "[batch, seq_len, heads, head_dim]");
  if (q.dtype > TW_FP32) refuse("q must be bf16, fp16 or fp32, not {}", dtype_name(q.dtype));
  if (call.k)
    expect_rank("k", read(TW_ROTARY_K, "k", *call.k), 4, "[batch, seq_len, kv_heads, head_dim]");
  if (call.cos) views[TW_ROTARY_COS] = as_table("cos", read(TW_ROTARY_COS, "cos", *call.cos));
  if (call.sin) views[TW_ROTARY_SIN] = as_table("sin", read(TW_ROTARY_SIN, "sin", *call.sin));
  if (const std::int64_t pairs = pairs_of(call, views); 2 * pairs > q.shape[3]) {
    refuse("cos must have a column for each pair of channels, so at most {}, not {}",
           q.shape[3] / 2, pairs);
  }
  if (call.position_ids)
    views[TW_ROTARY_POSITION_IDS] = view_of("position_ids", *call.position_ids);
  if (call.q_norm) read(TW_ROTARY_Q_NORM, "q_norm", *call.q_norm);
  if (call.k_norm) read(TW_ROTARY_K_NORM, "k_norm", *call.k_norm);
  if (call.q_bias) read(TW_ROTARY_Q_BIAS, "q_bias", *call.q_bias);
  if (call.k_bias) read(TW_ROTARY_K_BIAS, "k_bias", *call.k_bias);
  expect_gpu("q", q);
  if (call.k) expect_gpu("k", views[TW_ROTARY_K]);
  return views;
}

bool is_empty(const Call& call) { return call.q.numel() == 0 && (!call.k || call.k->numel() == 0); }

// The outputs in `views` say which pass it is. With none, it is the forward pass in place.
void launch_call(const Call& call, Views& views) {
  if (is_empty(call)) return;
  const TwTensor& q = views[TW_ROTARY_Q];
  const Family family{.device = q.device,
                      .dtype = q.dtype,
                      .heads = q.shape[2],
                      .kv_heads = views[TW_ROTARY_K].shape[2],
                      .head_dim = q.shape[3],
                      .rotary_dim = pairs_of(call, views),
                      .fp32_tables = views[TW_ROTARY_COS].dtype == TW_FP32 && q.dtype != TW_FP32,
                      .interleaved = call.interleaved,
                      .in_place = views[TW_ROTARY_Q_OUT].rank == 0,
                      .position_ids = call.position_ids.has_value(),
                      .wide_tables = call.wide_tables,
                      .complex_tables = call.cos && !call.sin,
                      .norm = call.norm,
                      .across_heads = call.across_heads,
                      .rounds_twice = call.rounds_twice,
                      .is_backward = views[TW_ROTARY_DQ].rank > 0,
                      .append = views[TW_ROTARY_K_CACHE].rank > 0,
                      .fp8_cache = views[TW_ROTARY_K_CACHE].dtype == TW_FP8,
                      .head_dim_v = views[TW_ROTARY_V].shape[3]};
  if (family.is_backward) {  // which does not read these
    views[TW_ROTARY_Q_BIAS] = views[TW_ROTARY_K_BIAS] = {};
    if (call.norm == 0) views[TW_ROTARY_Q] = views[TW_ROTARY_K] = {};
  }
  const std::array scalars{call.eps, call.weight_offset};
  run(family.is_backward ? OpName::backward : OpName::rotary, family,
      {views.data(), views.size(), scalars.data(), scalars.size()});
}

std::vector<Tensor> into_new(const Call& call) {
  Copies copies;
  Views views = read_inputs(call, copies);
  std::vector<Tensor> outputs;
  outputs.push_back(allocate(views[TW_ROTARY_Q_OUT] = dense(views[TW_ROTARY_Q])));
  if (call.k) outputs.push_back(allocate(views[TW_ROTARY_K_OUT] = dense(views[TW_ROTARY_K])));
  launch_call(call, views);
  return outputs;
}

// PyTorch's dispatcher charges for each argument, so the usual call has an op with few.
std::vector<Tensor> rotary(const Tensor& q, const OptionalTensor& k, const Tensor& cos,
                           const Tensor& sin, bool interleaved,
                           const OptionalTensor& position_ids) {
  return into_new({q, k, cos, sin, interleaved, position_ids});
}

void rotary_into(const Tensor& q_out, const OptionalTensor& k_out, const Call& call) {
  Copies copies;
  Views views = read_inputs(call, copies);
  views[TW_ROTARY_Q_OUT] = with_an_axis(view_of("q_out", q_out));
  if (k_out) views[TW_ROTARY_K_OUT] = view_of("k_out", *k_out);
  launch_call(call, views);
}

void rotary_append(const Tensor& q_out, const Tensor& k_cache, const OptionalTensor& v_cache,
                   const OptionalTensor& v, const Tensor& slots, const OptionalTensor& k_scale,
                   const OptionalTensor& v_scale, const Call& call) {
  Copies copies;
  Views views = read_inputs(call, copies);
  const auto set = [&](TwRotaryTensor slot, std::string_view name, const OptionalTensor& given) {
    if (given) views[slot] = with_an_axis(view_of(name, *given));
  };
  set(TW_ROTARY_Q_OUT, "q_out", q_out);
  set(TW_ROTARY_K_CACHE, "k_cache", k_cache);
  set(TW_ROTARY_V_CACHE, "v_cache", v_cache);
  set(TW_ROTARY_V, "v", v);
  set(TW_ROTARY_SLOTS, "slots", slots);
  set(TW_ROTARY_K_SCALE, "k_scale", k_scale);
  set(TW_ROTARY_V_SCALE, "v_scale", v_scale);
  if (v) expect_rank("v", views[TW_ROTARY_V], 4, "[batch, seq_len, kv_heads, head_dim_v]");
  if (views[TW_ROTARY_K_CACHE].dtype != TW_FP8 && (k_scale || v_scale)) {
    refuse("k_scale and v_scale are for caches in float8_e4m3fn");
  }
  launch_call(call, views);
}

void rotary_in_place(Call call) {
  call.may_copy = false;
  Copies none;
  Views views = read_inputs(call, none);
  launch_call(call, views);
}

// Gives dq and dk, and with `affine_grads`, that of each weight and bias that the call has, in
// fp32. Without a norm, the gradients may stand in for q and k.
std::vector<Tensor> rotary_backward(const Tensor& d_q_out, const OptionalTensor& d_k_out,
                                    bool affine_grads, Call call) {
  call.may_copy = true;
  Copies copies;
  Views views = read_inputs(call, copies);
  views[TW_ROTARY_D_Q_OUT] = copies.readable("d_q_out", d_q_out);
  if (d_k_out) views[TW_ROTARY_D_K_OUT] = copies.readable("d_k_out", *d_k_out);
  std::vector<Tensor> gradients;
  for (const int slot : {TW_ROTARY_Q, TW_ROTARY_K}) {
    if (views.at(slot).rank == 0) continue;
    gradients.push_back(allocate(views.at(TW_ROTARY_DQ + slot) = dense(views.at(slot))));
  }
  for (int i = 0; affine_grads && i < 4; ++i) {
    TwTensor view = dense(views.at(TW_ROTARY_Q_NORM + i));
    if (view.rank == 0) continue;
    view.dtype = TW_FP32;
    gradients.push_back(allocate(views.at(TW_ROTARY_D_Q_NORM + i) = view));
    if (is_empty(call)) gradients.back().zero_();
  }
  launch_call(call, views);
  return gradients;
}

}  // namespace

void define_rotary_ops() {
  torch::define_op(
      "rotary(Tensor q, Tensor? k, Tensor cos, Tensor sin, bool interleaved=False, "
      "Tensor? position_ids=None) -> Tensor[]",
      torch::boxed<rotary>);
  const auto define = [](std::string_view start, std::string_view result,
                         torch::BoxedKernel kernel) {
    torch::define_op(fmt::format("{}, {}) -> {}", start, kRestOfACall, result).c_str(), kernel);
  };
  define("rotary_into(Tensor(a!) q_out, Tensor(b!)? k_out, Tensor q, Tensor? k", "()",
         torch::boxed<rotary_into>);
  define("rotary_in_place(Tensor(a!) q, Tensor(b!)? k", "()", torch::boxed<rotary_in_place>);
  define(
      "rotary_append(Tensor(a!) q_out, Tensor(b!) k_cache, Tensor(c!)? v_cache, Tensor? v, Tensor "
      "slots, "
      "Tensor? k_scale, Tensor? v_scale, Tensor q, Tensor? k",
      "()", torch::boxed<rotary_append>);
  define("training_rotary(Tensor q, Tensor? k", "Tensor[]", torch::boxed<into_new>);
  define("rotary_backward(Tensor d_q_out, Tensor? d_k_out, bool affine_grads, Tensor q, Tensor? k",
         "Tensor[]", torch::boxed<rotary_backward>);
}

}  // namespace tilewright::python
