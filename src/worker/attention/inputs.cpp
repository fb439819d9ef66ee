
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "core/error.h"
#include "libtorch/dispatcher.h"
#include "ops/attention/cost.h"
#include "ops/attention/options.h"
#include "ops/attention/user_variant.h"
#include "worker/attention/attention.h"
#include "worker/attention/density.h"
#include "worker/attention/masks.h"
#include "worker/random.h"

namespace tilewright::worker {
namespace {

using attention::Shape;
using Lengths = std::vector<int>;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

int sum(const Lengths& lengths) { return std::accumulate(lengths.begin(), lengths.end(), 0); }

// Whole prefills first, then one that takes what is left, then single tokens.
Lengths packed_queries(const Shape& shape) {
  Lengths queries(shape.batch, 0);
  std::fill_n(queries.begin(), std::min(shape.batch, shape.total_tokens), 1);
  int left = shape.total_tokens - sum(queries);
  for (int& length : queries) {
    const int more = std::min(left, shape.seq_len - length);
    length += more;
    left -= more;
  }
  return queries;
}

// A key for each query if there are enough. Of the rest, the first sequence of a skewed batch takes
// all that it can, and the others share evenly.
Lengths packed_keys(const Shape& shape, Lengths keys, bool is_last_longest = false) {
  for (int& length : keys) length = std::min(length, shape.kv_len);
  if (sum(keys) > shape.total_kv_tokens) std::ranges::fill(keys, 0);
  int left = shape.total_kv_tokens - sum(keys);
  const auto grow = [&](int& length, int most) {
    const int more = std::min({most, left, shape.kv_len - length});
    length += more;
    left -= more;
  };
  grow(is_last_longest ? keys.back() : keys.front(), shape.kv_len);
  while (left > 0 && std::ranges::min(keys) < shape.kv_len) {
    const int share = std::max(1, left / shape.batch);
    for (int& length : keys) grow(length, share);
  }
  return keys;
}

// How many of its `slots` a sequence uses.
int used_keys(int slots, int sequence, bool nearly_full) {
  if (nearly_full) return slots - std::min(slots / 64, 3 + sequence * 7 % 16);
  constexpr std::array<std::int64_t, 6> kPercents{83, 100, 37, 1, 62, 0};
  return static_cast<int>((slots * kPercents.at(sequence % kPercents.size()) + 99) / 100);
}

Tensor offsets(const Lengths& lengths, torch::Device device) {
  Lengths starts(lengths.size() + 1, 0);
  std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
  return torch::int32_tensor(starts, device);
}

// `slot` is kQ, kK or kV. Keys are [batch, kv_len, kv_heads, head_dim] at this point.
Tensor draw(attention::Slot slot, const Sizes& sizes, const Shape& shape,
            const InputOptions& options, Random& random) {
  const Tensor values = random.normal(sizes, {Type::fp32, options.device});
  const Tensor first_channel = values.select(-1, 0);
  const bool is_q = slot == attention::kQ;
  const bool is_k = slot == attention::kK;
  const int middle = shape.kv_len / 2;
  switch (options.kind) {
    case InputKind::published:
      values.mul_(random.uniform(sizes, 1, 5, {Type::uint8, options.device}));
      break;
    case InputKind::normal:
      break;
    case InputKind::sharp:
      if (is_q || is_k) values.mul_(8);
      break;
    case InputKind::big_v:
      values.mul_(is_q || is_k ? 4 : 1e15);
      break;
    case InputKind::sink:
      if (is_q) first_channel.fill_(16);
      if (is_k) first_channel.slice(1, 0, 1).fill_(8);
      break;
    case InputKind::spike:
      if (is_q) first_channel.fill_(16);
      if (is_k) first_channel.slice(1, middle, middle + 8).fill_(96);
      break;
    case InputKind::negative:
      if (is_q || is_k) first_channel.fill_(is_q ? 16 : -32);
      break;
  }
  return values.to(type_of(shape.dtype));
}

// Padding at either end in turn, and unless nearly full, holes too.
Tensor key_mask(const Shape& shape, const InputOptions& options) {
  Tensor mask = torch::full({shape.batch, shape.kv_len}, 1, {Type::boolean});
  for (int sequence = 0; sequence < shape.batch; ++sequence) {
    const int padding = shape.kv_len - used_keys(shape.kv_len, sequence, options.nearly_full);
    mask[sequence].narrow(0, sequence % 4 < 2 ? 0 : shape.kv_len - padding, padding).fill_(false);
    if (!options.nearly_full) mask[sequence].slice(0, 5 + sequence, shape.kv_len, 37).fill_(false);
  }
  return mask.to(options.device);
}

Tensor to_pages(const Tensor& dense, const Tensor& block_table, const Shape& shape) {
  const std::int64_t slots = block_table.size(1) * shape.page_size;
  Tensor padded =
      torch::full({shape.batch, slots, shape.kv_heads, dense.size(-1)}, kNaN, dense.options());
  padded.narrow(1, 0, shape.kv_len).copy_(dense);
  const Tensor in_order = padded.view({-1, shape.page_size, shape.kv_heads, dense.size(-1)});
  return in_order.index_select(0, torch::call("argsort", block_table.flatten(), 0));
}

Tensor to_packed(const Tensor& dense, const Lengths& lengths) {
  std::vector<Tensor> sequences;
  for (const int length : lengths) {
    sequences.push_back(dense[std::ssize(sequences)].narrow(0, 0, length));
  }
  return torch::cat(sequences);
}

void draw_variants(Tensors& inputs, const Shape& shape, torch::Device device, Random& random) {
  attention::for_each_option(shape.options, [&](const attention::Option& option) {
    if (!option.variant) return;
    if (const auto& number = option.variant->number)
      inputs.scalars.at(number->slot) = number->typical;
    if (const auto& tensor = option.variant->tensor) {
      inputs[tensor->slot] =
          random.uniform(tensor->sizes(shape), tensor->least, tensor->beyond, {Type::fp32, device});
    }
  });
}

void draw_user_arguments(Tensors& inputs, const Problem& problem, torch::Device device,
                         Random& random) {
  using attention::kUserScalars, attention::kUserTensors;
  const attention::UserVariant& variant = *Shape(problem).variant;
  for (const Buffer& buffer : attention::op().buffers(problem)) {
    if (buffer.slot < kUserTensors || buffer.slot >= attention::kDropoutSeed) continue;
    const auto [least, beyond] = variant.tensors.at(buffer.slot - kUserTensors).range();
    inputs[buffer.slot] =
        random.uniform(buffer.shape, least, beyond, {type_of(buffer.dtype), device});
  }
  std::ranges::copy(variant.scalars, inputs.scalars.begin() + kUserScalars);
}

// They are laid out by the lengths and the block table that `inputs` already has.
void draw_keys_and_values(Tensors& inputs, const Shape& shape, const Lengths& key_slots,
                          const InputOptions& options, Random& random) {
  using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
  const torch::Device device = options.device;
  for (const Slot slot : {kK, kV}) {
    Tensor& values = inputs[slot];
    const int channels = slot == kK ? shape.head_dim : shape.head_dim_v;
    values =
        draw(slot, {shape.batch, shape.kv_len, shape.kv_heads, channels}, shape, options, random);
    Tensor& scale = inputs[slot == kK ? kKScale : kVScale];
    if (shape.fp8_cache) {
      scale = random.uniform({shape.kv_heads}, 1.0 / 400, 1.0 / 100, {Type::fp32, device})
                  .mul(values.abs().max());
      values = torch::call("div.Tensor", values, scale.unsqueeze(1));
    }
    if (shape.kv_lens) {
      const Tensor unused = torch::arange(0, shape.kv_len, device).ge(inputs[kKvLens].unsqueeze(1));
      values.masked_fill_(unused.view({shape.batch, shape.kv_len, 1, 1}), kNaN);
    }
    if (shape.page_size != 0) {
      values = to_pages(values, inputs[kBlockTable], shape);
    } else if (shape.packed) {
      values = to_packed(values, key_slots);
    }
    values = values.to(type_of(shape.kv_dtype()));
  }
  if (shape.shared_kv) {
    inputs[kV] = {};
    inputs[kVScale] = inputs[kKScale];
  }
}

void fuse(Tensors& inputs, const Shape& shape) {
  using attention::kK, attention::kQ, attention::kV;
  const bool same_tokens =
      shape.packed ? shape.total_tokens == shape.total_kv_tokens : shape.seq_len == shape.kv_len;
  if (shape.page_size != 0 || shape.fp8_cache || shape.shared_kv || !same_tokens ||
      shape.head_dim != shape.head_dim_v) {
    throw Error(ErrorKind::usage,
                "a fused QKV buffer needs as many keys as queries, one head size, and no cache");
  }
  const Tensor fused = torch::cat({inputs[kQ], inputs[kK], inputs[kV]}, -2);
  inputs[kQ] = fused.narrow(-2, 0, shape.heads);
  inputs[kK] = fused.narrow(-2, shape.heads, shape.kv_heads);
  inputs[kV] = fused.slice(-2, shape.heads + shape.kv_heads);
}

}  // namespace

Tensors attention_inputs(const Problem& problem, const InputOptions& options) {
  using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
  const Shape shape(problem);
  const torch::Device device = options.device;
  const bool paged = shape.page_size != 0;
  Random random(options.seed);

  Tensors inputs;
  Lengths key_slots(shape.batch, shape.kv_len);
  if (shape.packed) {
    const Lengths queries = packed_queries(shape);
    inputs[kQ] =
        draw(kQ, {shape.total_tokens, shape.heads, shape.head_dim}, shape, options, random);
    inputs[kCuSeqlensQ] = offsets(queries, device);
    inputs.scalars[kMaxSeqLen] = shape.seq_len;
    if (!paged) {
      key_slots = packed_keys(shape, queries);
      inputs[kCuSeqlensK] = offsets(key_slots, device);
      inputs.scalars[kMaxKvLen] = shape.kv_len;
    }
  } else {
    inputs[kQ] =
        draw(kQ, {shape.batch, shape.seq_len, shape.heads, shape.head_dim}, shape, options, random);
  }
  if (shape.kv_lens) {
    Lengths used;
    for (const int slots : key_slots) {
      used.push_back(used_keys(slots, static_cast<int>(used.size()), options.nearly_full));
    }
    inputs[kKvLens] = torch::int32_tensor(used, device);
  }
  if (paged) {
    const int pages = (shape.kv_len - 1) / shape.page_size + 1;
    inputs[kBlockTable] = torch::int32_tensor(random.permutation(shape.batch * pages), device)
                              .view({shape.batch, pages});
  }
  draw_keys_and_values(inputs, shape, key_slots, options, random);
  if (shape.key_mask) inputs[kKeyMask] = key_mask(shape, options);
  draw_variants(inputs, shape, device, random);
  draw_masks(inputs, problem, options, random);
  if (shape.density) separate_shares(inputs, shape, options.kind, random);
  if (shape.variant != nullptr) draw_user_arguments(inputs, problem, device, random);
  if (shape.dropout) {
    inputs[kDropoutSeed] = random.uniform({1}, 0, 0x1p50, {Type::int64, device});
    inputs.scalars[kDropoutP] = 0.1;
  }
  if (options.fused_qkv) fuse(inputs, shape);
  return inputs;
}

std::optional<Tensors> with_other_lengths(const Shape& shape, Tensors inputs) {
  using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
  if (shape.batch == 1 || (!shape.kv_lens && !shape.packed)) return std::nullopt;
  if (shape.kv_lens) {
    Lengths most(shape.batch, skewed_length(shape));
    most.back() = shape.kv_len;
    inputs[kKvLens] =
        torch::call("minimum", inputs[kKvLens], torch::int32_tensor(most, inputs.device()));
  } else {
    inputs[kCuSeqlensK] = offsets(packed_keys(shape, packed_queries(shape), true), inputs.device());
  }
  return inputs;
}

Tensors backward_inputs(const Problem& problem, const InputOptions& options) {
  using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
  const backward::Shape shape(problem);
  const Problem forward = backward::forward_of(problem);
  Tensors inputs = attention_inputs(forward, options);
  if (shape.mask_grad && shape.deterministic) {
    inputs[kMask] = inputs[kMask].expand({shape.batch, shape.heads, shape.seq_len, shape.kv_len});
  }
  const Tensors outputs = attention_reference(forward, inputs);
  inputs[kOut] = outputs[kOut].to(inputs[kQ].type());
  inputs[kLse] = outputs[kLse];
  Random random(~options.seed);
  inputs[kDOut] = random.normal(inputs[kOut].sizes(), inputs[kOut].options());
  if (shape.lse) inputs[kDLse] = random.normal(inputs[kLse].sizes(), inputs[kLse].options());
  return inputs;
}

}  // namespace tilewright::worker
