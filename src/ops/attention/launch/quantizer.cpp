#include "ops/attention/launch/quantizer.h"

#include <algorithm>

#include "ops/attention/launch/scratch_map.h"

namespace tilewright::attention {

using kernel::ceil_div;
using kernel::Divisor;
using kernel::QuantizedParameters;

struct Quantizer::Places {
  int parts = 0, surveys = 0, cells = 0;  // of one head
  int blocks = 0, all_blocks = 0;
  std::size_t seen = 0, statistics = 0, smoothing = 0, keys = 0, values = 0, scales = 0;
  ScratchMap scratch;
};

Quantizer::Quantizer(const cuda::Module& module, const Shape& family, const Config& settings,
                     const Gpu& gpu)
    : keys_(settings.at("keys")),
      has_fp8_(settings.at("fp8") != 0),
      gather_(module, "gather_statistics", {QuantizedParameters::kStatisticsThreads}, gpu),
      smooth_(module, "find_smoothing", {family.head_dim}, gpu),
      quantize_(module, "quantize", {QuantizedParameters::kThreadsPerKey * keys_}, gpu) {
  if (family.is_listed())
    find_seen_.emplace(module, "find_seen_keys", cuda::BlockShape{kernel::ListParameters::kThreads},
                       gpu);
}

Quantizer::Places Quantizer::places(const Binding& call) const {
  constexpr int kMostParts = 32, kFewestKeys = 384;
  const Shape& shape = call.shape;
  const std::int64_t heads = std::int64_t{shape.batch} * shape.kv_heads;
  const int tensors = has_fp8_ ? 2 : 1;
  Places made;
  // The parts are one wave of CTAs.
  made.parts = std::clamp(std::min(static_cast<int>(gather_.resident_blocks() / (heads * tensors)),
                                   shape.kv_len / kFewestKeys),
                          1, kMostParts);
  made.surveys = QuantizedParameters::kSamples + tensors * made.parts;
  made.cells =
      find_seen_ ? ceil_div(call.parameters.lists.keys, kernel::MaskParameters::kCellSide) : 0;
  made.blocks = shape.packed ? kernel::first_row_tile(shape.batch, shape.total_kv_tokens, 1, keys_)
                             : ceil_div(shape.kv_len, keys_);
  made.all_blocks =
      counted((shape.packed ? shape.kv_heads : heads) * made.blocks, "blocks of keys");
  const auto channels = static_cast<std::size_t>(shape.head_dim);
  ScratchMap& scratch = made.scratch;
  made.seen = scratch.reserve(counted(heads * made.cells, "cells") * sizeof(kernel::u64));
  made.statistics = scratch.reserve(counted(heads * made.surveys, "surveys") * channels *
                                    sizeof(kernel::ChannelStatistics));
  made.smoothing =
      scratch.reserve(heads * QuantizedParameters::kSmoothingRows * channels * sizeof(float));
  made.keys =
      scratch.reserve(made.all_blocks * (keys_ * channels + QuantizedParameters::kScaleBytes));
  if (has_fp8_) {
    made.values = scratch.reserve(made.all_blocks * (keys_ * channels));
    made.scales = scratch.reserve(heads * channels * sizeof(kernel::ValueScale));
  }
  return made;
}

std::size_t Quantizer::scratch_bytes(const Binding& call) const {
  return places(call).scratch.bytes();
}

QuantizedParameters Quantizer::launch(const Binding& call, void* scratch, CUstream stream) const {
  const Shape& shape = call.shape;
  QuantizedParameters parameters{};
  parameters.attention = call.parameters;
  if (shape.kv_len == 0) return parameters;

  const Places at = places(call);
  parameters.kv_heads = Divisor::of(shape.kv_heads);
  parameters.parts = Divisor::of(at.parts);
  parameters.blocks = Divisor::of(at.blocks);
  parameters.seen_cells = Divisor::of(std::max(at.cells, 1));
  parameters.heads = shape.batch * shape.kv_heads;
  point_at(parameters.seen, scratch, at.seen);
  point_at(parameters.statistics, scratch, at.statistics);
  point_at(parameters.smoothing, scratch, at.smoothing);
  point_at(parameters.keys, scratch, at.keys);
  point_at(parameters.values, scratch, at.values);
  point_at(parameters.scales, scratch, at.scales);
  if (find_seen_ && at.cells > 0) {
    find_seen_->launch(ceil_div(parameters.heads * at.cells, kernel::ListParameters::kThreads / 32),
                       &parameters, stream);
  }
  gather_.launch(parameters.heads * at.surveys, &parameters, stream);
  smooth_.launch(parameters.heads, &parameters, stream);
  quantize_.launch(at.all_blocks, &parameters, stream);
  return parameters;
}

}  // namespace tilewright::attention
