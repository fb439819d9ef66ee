#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "launcher.h"
#include "tensors.h"

namespace tilewright::python {

using OptionalTensor = std::optional<Tensor>;

// The options that are switches, as a family's text names them.
constexpr std::array<std::string_view, 15> kFlags{
    "causal",   "top_left",  "softcap",   "sinks",         "lse",
    "key_mask", "kv_lens",   "packed",    "block_mask",    "block_lists",
    "dropout",  "fp8_cache", "shared_kv", "deterministic", "density"};

// A flag's place in kFlags. A name that is not there does not compile.
struct Flag {
  // NOLINTNEXTLINE(google-explicit-constructor): flags are written as their names
  consteval Flag(const char* name) {
    while (kFlags.at(index) != name) ++index;
  }

  std::size_t index = 0;
};

struct Family {
  int device = 0;
  std::int32_t dtype = TW_BF16;
  std::int64_t heads = 0, kv_heads = 0, head_dim = 0, head_dim_v = 0, window = 0, page_size = 0;
  std::array<bool, kFlags.size()> flags{};
  std::int64_t block_m = 128, block_n = 128;
  std::string_view mask = "none";
  std::string precision, variant = "none";
  bool is_backward = false, mask_grad = false;

  bool operator==(const Family&) const = default;
  bool& operator[](Flag flag) { return flags[flag.index]; }
  bool operator[](Flag flag) const { return flags[flag.index]; }

  [[nodiscard]] std::string text() const {
    std::string all = is_backward ? fmt::format("attention_backward mask_grad={:d}", mask_grad)
                                  : "attention precision=" + precision;
    all += fmt::format(
        " heads={} kv_heads={} head_dim={} head_dim_v={} dtype={} window={} page_size={} "
        "mask={} block_m={} block_n={} variant={}",
        heads, kv_heads, head_dim, head_dim_v, dtype_name(dtype), window, page_size, mask, block_m,
        block_n, variant);
    for (std::size_t i = 0; i < kFlags.size(); ++i)
      all += fmt::format(" {}={:d}", kFlags[i], flags[i]);
    return all;
  }
};

// One call, from its arguments to its launch. The library checks all that the family does not need.
class Call {
 public:
  Call(bool causal, std::optional<double> scale, const std::string& precision) {
    family_["causal"] = causal;
    family_.precision = precision;
    if (precision.empty() || precision.find_first_of(" =") != std::string::npos) {
      refuse("precision must be one word, such as exact, not '{}'", precision);
    }
    // To the library, 0 would mean the default.
    if (scale && !(*scale > 0)) refuse("scale must be positive, not {}", *scale);
    scalars_[TW_ATTENTION_SCALE] = scale.value_or(0);
  }

  Family& family() { return family_; }
  TwTensor& tensor(std::size_t slot) {
    tensor_count_ = std::max(tensor_count_, slot + 1);
    return tensors_.at(slot);
  }
  double& scalar(std::size_t slot) { return scalars_.at(slot); }

  // Whether it was given.
  bool set(TwAttentionTensor slot, std::string_view name, const OptionalTensor& given) {
    if (given) tensor(slot) = view_of(name, *given);
    return given.has_value();
  }

  // Once the inputs are set.
  void set_mask(const Tensor& mask) {
    const TwTensor& view = tensor(TW_ATTENTION_MASK) = with_an_axis(view_of("mask", mask));
    if (view.dtype != TW_BOOL && view.dtype != TW_FP32 && view.dtype != family_.dtype) {
      refuse("mask must be bool, fp32 or {}, as q is, not {}", dtype_name(family_.dtype),
             dtype_name(view.dtype));
    }
    family_.mask = view.dtype == TW_BOOL ? "bool" : view.dtype == TW_FP32 ? "fp32" : "additive";
  }

  // Once the extras are set.
  void set_inputs(const TwTensor& q, const TwTensor& k, const TwTensor& v, bool is_paged = false) {
    check_ranks(q, k, is_paged);
    if (q.dtype != TW_BF16 && q.dtype != TW_FP16) {
      refuse("q must be bf16 or fp16, not {}", dtype_name(q.dtype));
    }
    family_.device = q.device;
    family_.dtype = q.dtype;
    family_.heads = q.shape[q.rank - 2];
    family_.head_dim = q.shape[q.rank - 1];
    if (v.rank != k.rank) refuse("v must have {} dimensions, not {}", k.rank, v.rank);
    family_.head_dim_v = v.shape[v.rank - 1];
    family_.kv_heads = k.shape[k.rank - 2];
    if (family_.kv_heads == 0 || family_.heads % family_.kv_heads != 0) {
      refuse("q's {} heads must be a multiple of k's {}", family_.heads, family_.kv_heads);
    }
    if (is_paged) {
      family_.page_size = k.shape[1];
      if (family_.page_size == 0) refuse("k's pages must hold at least one key");
    }
    expect_gpu("q", q);
    tensor(TW_ATTENTION_Q) = q;
    tensor(TW_ATTENTION_K) = k;
    tensor(TW_ATTENTION_V) = v;
  }

  // Once the inputs are set: what a cache may be, in inference.
  void set_cache(const OptionalTensor& k_scale, const OptionalTensor& v_scale) {
    TwTensor& v = tensor(TW_ATTENTION_V);
    family_["fp8_cache"] = k().dtype == TW_FP8;
    if (!family_["fp8_cache"] && (k_scale || v_scale)) {
      refuse("k_scale and v_scale are for k and v in float8_e4m3fn, not {}", dtype_name(k().dtype));
    }
    if (k_scale) tensor(TW_ATTENTION_K_SCALE) = with_an_axis(view_of("k_scale", *k_scale));
    if (v_scale) tensor(TW_ATTENTION_V_SCALE) = with_an_axis(view_of("v_scale", *v_scale));
    const int last = v.rank - 1;
    if (v.data == k().data && v.dtype == k().dtype && v.shape[last] < k().shape[last] &&
        std::ranges::equal(v.strides, k().strides) &&
        std::equal(v.shape, v.shape + last, k().shape)) {
      family_["shared_kv"] = true;
      v = {};
    }
  }

  Tensor allocate_out() {
    TwTensor out = q();
    out.shape[out.rank - 1] = family_.head_dim_v;
    return allocate(tensor(TW_ATTENTION_OUT) = dense(out));
  }

  Tensor allocate_lse() {
    TwTensor lse{nullptr, q().device, TW_FP32, 3, {q().shape[0], family_.heads, q().shape[1]}, {}};
    if (family_["packed"])
      lse = {nullptr, q().device, TW_FP32, 2, {family_.heads, q().shape[0]}, {}};
    return allocate(tensor(TW_ATTENTION_LSE) = dense(lse));
  }

  // With density, the blocks that the call will keep.
  Tensor allocate_block_mask() {
    const auto blocks = [](std::int64_t tokens, std::int64_t side) {
      return (tokens + side - 1) / side;
    };
    const TwTensor table{nullptr,
                         q().device,
                         TW_BOOL,
                         4,
                         {q().shape[0], family_.heads, blocks(q().shape[1], family_.block_m),
                          blocks(k().shape[1], family_.block_n)},
                         {}};
    return allocate(tensor(TW_ATTENTION_BLOCK_MASK) = dense(table));
  }

  [[nodiscard]] bool has_queries() const {
    return q().shape[0] > 0 && (family_["packed"] || q().shape[1] > 0);
  }

  void launch() {
    if (!has_queries()) return;
    drop_idle_flags();
    run(family_.is_backward ? OpName::backward : OpName::attention, family_,
        {tensors_.data(), tensor_count_, scalars_.data(), scalars_.size()});
  }

 private:
  [[nodiscard]] const TwTensor& q() const { return tensors_[TW_ATTENTION_Q]; }
  [[nodiscard]] const TwTensor& k() const { return tensors_[TW_ATTENTION_K]; }

  void check_ranks(const TwTensor& q, const TwTensor& k, bool is_paged) const {
    if (family_["packed"]) {
      expect_rank("with cu_seqlens_q, q", q, 3, "[tokens, heads, head_dim]");
    } else {
      expect_rank("q", q, 4, "[batch, seq_len, heads, head_dim]");
    }
    if (is_paged) {
      expect_rank("with block_table, k", k, 4, "[pages, page_size, kv_heads, head_dim]");
    } else if (family_["packed"]) {
      expect_rank("with cu_seqlens_q, k", k, 3, "[tokens, kv_heads, head_dim]");
    } else {
      expect_rank("k", k, 4, "[batch, kv_len, kv_heads, head_dim]");
    }
  }

  // A flag that changes nothing here would only hide the winners that were tuned without it.
  void drop_idle_flags() {
    Family& f = family_;
    const bool is_paged = f.page_size > 0;
    if (!f["packed"] && !f["kv_lens"] && !is_paged && q().shape[1] == k().shape[1])
      f["top_left"] = false;
    if (!f["packed"] && !f["top_left"] && f.window == 0 && q().shape[1] == 1) f["causal"] = false;
    if (!f["causal"] && f.window == 0) f["top_left"] = false;
  }

  Family family_;
  std::array<TwTensor, TW_ATTENTION_V_SCALE + 1> tensors_{};
  std::size_t tensor_count_ = 0;
  std::array<double, TW_ATTENTION_VARIANT_SCALARS + 64> scalars_{};
};

}  // namespace tilewright::python
