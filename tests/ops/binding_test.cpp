#include "ops/attention/binding.h"

#include <gtest/gtest.h>

#include "ops/attention/launch/layout.h"
#include "ops/rotary/binding.h"
#include "support/problems.h"
#include "support/refusal.h"

namespace tilewright {
namespace {

// Contiguous tensors that are never read.
Arguments arguments_for(const Problem& problem) {
  alignas(256) static std::array<std::array<char, 256>, Arguments::kMaxTensors> memory;
  Arguments arguments;
  for (const Buffer& buffer : find_op(problem.op).buffers(problem)) {
    TensorView& tensor = arguments.tensors.at(buffer.slot);
    tensor = {memory.at(buffer.slot).data(), buffer.dtype, static_cast<int>(buffer.shape.size())};
    std::int64_t stride = 1;
    for (int axis = tensor.rank - 1; axis >= 0; --axis) {
      tensor.shape.at(axis) = buffer.shape[axis];
      tensor.strides.at(axis) = std::exchange(stride, stride * buffer.shape[axis]);
    }
  }
  return arguments;
}

struct Mistake {
  std::size_t slot;
  void (*make)(TensorView&);
  const char* message;
};

TEST(AttentionBinding, NamesTheArgumentThatIsWrong) {
  using attention::kK, attention::kOut, attention::kQ, attention::kV;
  const Problem problem = fixture::problem(
      "attention batch=2 seq_len=9 heads=8 kv_heads=2 head_dim=64 lse=1 key_mask=1 kv_lens=1");
  for (const Mistake& mistake : std::vector<Mistake>{
           {kQ, [](TensorView& t) { t.rank = 3; }, "q must have 4 dimensions, not 3"},
           {kQ, [](TensorView& t) { t.data = nullptr; }, "q is a null pointer"},
           {kK, [](TensorView& t) { t.dtype = DType::fp16; }, "k must be bf16, not fp16"},
           {kK, [](TensorView& t) { t.shape[2] = 4; }, "k must have the shape [2, 9, 2, 64]"},
           {kV, [](TensorView& t) { t.shape[1] = 8; }, "not [2, 8, 2, 64]"},
           {kV, [](TensorView& t) { t.strides[3] = 2; }, "v must have a last stride of 1, not 2"},
           {kV, [](TensorView& t) { t.strides[1] = 132; }, "stride 1 of v"},
           {kV, [](TensorView& t) { t.data = static_cast<char*>(t.data) + 8; }, "aligned to 16"},
           {kOut, [](TensorView& t) { t.strides[0] = 0; }, "out is written"},
           {attention::kLse, [](TensorView& t) { t = {}; }, "lse must have 3 dimensions"},
           {attention::kKvLens, [](TensorView& t) { t.dtype = DType::int64; },
            "kv_lens must be int32"},
           {attention::kKeyMask, [](TensorView& t) { t.shape[1] = 8; },
            "key_mask must have the shape"}}) {
    Arguments arguments = arguments_for(problem);
    mistake.make(arguments.tensors.at(mistake.slot));
    EXPECT_REFUSAL(attention::Binding(attention::Shape(problem), arguments), mistake.message);
  }
  for (const double scale : {-1.0, 1e300, 1e-300, std::nan("")}) {
    Arguments arguments = arguments_for(problem);
    arguments.scalars[attention::kScale] = scale;
    EXPECT_REFUSAL(attention::Binding(attention::Shape(problem), arguments),
                   "scale must be positive");
  }
}

TEST(AttentionBinding, NamesTheMaskThatIsWrong) {
  using attention::kBlockMask, attention::kMask;
  const Problem problem =
      fixture::problem("attention batch=2 seq_len=300 heads=8 head_dim=64 mask=bool block_mask=1");
  for (const Mistake& mistake : std::vector<Mistake>{
           {kMask, [](TensorView& t) { t = {}; }, "mask must have 1 to 4 dimensions, not 0"},
           {kMask, [](TensorView& t) { t.dtype = DType::int32; }, "mask must be bool, not int32"},
           {kMask, [](TensorView& t) { t.shape[3] = 299; }, "must broadcast to [2, 8, 300, 300]"},
           {kMask, [](TensorView& t) { t.data = nullptr; }, "mask must point at an element"},
           {kBlockMask, [](TensorView& t) { t.shape[2] = 2; }, "must broadcast to [2, 8, 3, 3]"}}) {
    Arguments arguments = arguments_for(problem);
    mistake.make(arguments.tensors.at(mistake.slot));
    EXPECT_REFUSAL(attention::Binding(attention::Shape(problem), arguments), mistake.message);
  }
}

Arguments sharing(const Problem& problem, std::size_t slot, std::size_t owner) {
  Arguments arguments = arguments_for(problem);
  arguments.tensors.at(slot).data = arguments.tensors.at(owner).data;
  return arguments;
}

TEST(AttentionBinding, OnlyInputsMayShareMemory) {
  using attention::Binding, attention::kK, attention::kOut, attention::kQ, attention::kV;
  const Problem problem = fixture::problem("attention seq_len=9 heads=8 head_dim=64");
  const attention::Shape family(problem);
  EXPECT_REFUSAL(Binding(family, sharing(problem, kOut, kQ)), "but has that of q");
  EXPECT_REFUSAL(Binding(family, sharing(problem, kOut, kK)), "but has that of k");
  EXPECT_REFUSAL(Binding(family, sharing(problem, kOut, kV)), "but has that of v");
  EXPECT_NO_THROW(Binding(family, sharing(problem, kV, kQ)));

  Arguments no_keys = sharing(problem, kOut, kK);
  no_keys.tensors[kK].shape[1] = no_keys.tensors[kV].shape[1] = 0;
  EXPECT_NO_THROW(Binding(family, no_keys));
}

TEST(AttentionBinding, RefusesACapThatWouldCostAccuracy) {
  const Problem problem = fixture::problem("attention seq_len=9 heads=8 head_dim=64 softcap=1");
  Arguments arguments = arguments_for(problem);
  arguments.scalars[attention::kSoftcap] = 1e6;
  EXPECT_REFUSAL(attention::Binding(attention::Shape(problem), arguments), "at most 1000");
}

TEST(AttentionBinding, TakesSizesFromTheCallAndIgnoresStridesOfSingleAxes) {
  const attention::Shape family(
      fixture::problem("attention seq_len=9 heads=8 kv_heads=2 head_dim=64"));
  Arguments arguments = arguments_for(
      fixture::problem("attention seq_len=1 kv_len=77 heads=12 kv_heads=3 head_dim=64"));
  arguments.tensors[attention::kQ].strides[1] = 1;
  const attention::Binding call(family, arguments);
  EXPECT_EQ(call.shape.kv_heads, 3);
  EXPECT_EQ(call.parameters.kv_len, 77);
  EXPECT_EQ(call.parameters.k.token_stride, 3 * 64 * 2);
}

TEST(RotaryBinding, NamesTheArgumentThatIsWrong) {
  const Problem problem = fixture::problem("rotary seq_len=9 heads=8 head_dim=64 rotary_dim=32");
  for (const Mistake& mistake : std::vector<Mistake>{
           {rotary::kK, [](TensorView& t) { t.shape[1] = 8; }, "k must have the shape"},
           {rotary::kQOut, [](TensorView& t) { t = {}; }, "q_out must have 4 dimensions"},
           {rotary::kCos, [](TensorView& t) { t.shape[2] = 64; }, "cos must have the shape"},
           {rotary::kSin, [](TensorView& t) { t.dtype = DType::fp32; }, "sin must be bf16"}}) {
    Arguments arguments = arguments_for(problem);
    mistake.make(arguments.tensors.at(mistake.slot));
    EXPECT_REFUSAL(rotary::bind(rotary::Shape(problem), arguments), mistake.message);
  }
  Arguments short_tables = arguments_for(problem);
  short_tables.tensors[rotary::kCos].shape[0] = short_tables.tensors[rotary::kSin].shape[0] = 8;
  EXPECT_REFUSAL(rotary::bind(rotary::Shape(problem), short_tables), "a row for each of 9 tokens");
}

TEST(RotaryBinding, NamesWhatIsWrongWithANorm) {
  const std::string keys = "rotary seq_len=9 heads=8 head_dim=64 rotary_dim=0 ";
  const Problem problem = fixture::problem(keys + "norm=rms across_heads=1");
  Arguments arguments = arguments_for(problem);
  arguments.scalars[rotary::kEps] = -1;
  EXPECT_REFUSAL(rotary::bind(rotary::Shape(problem), arguments), "norm_eps must be finite");
  arguments.tensors[rotary::kKNorm].shape[0] = 64;
  EXPECT_REFUSAL(rotary::bind(rotary::Shape(problem), arguments),
                 "k_norm must have the shape [512]");
  EXPECT_REFUSAL(fixture::problem(keys), "can be 0 only with a norm");
  EXPECT_REFUSAL(fixture::problem(keys + "norm=rms interleaved=1"), "needs a rotary_dim above 0");
  EXPECT_REFUSAL(fixture::problem(keys + "norm=rms across_heads=1 heads=513"), "at most 32768");
}

TEST(RotaryBinding, OnlyWhatIsNotWrittenMayShareMemory) {
  using rotary::kK, rotary::kKOut, rotary::kQ, rotary::kQOut;
  const auto bind = [](const std::string& flags, std::size_t slot, std::size_t owner) {
    const Problem problem =
        fixture::problem("rotary seq_len=9 heads=8 head_dim=64 rotary_dim=32 " + flags);
    return rotary::bind(rotary::Shape(problem), sharing(problem, slot, owner));
  };
  for (const std::size_t input : {kQ, kK}) {
    EXPECT_REFUSAL(bind("", kQOut, input), "q_out is written, so it needs its own memory");
    EXPECT_REFUSAL(bind("", kKOut, input), "k_out is written, so it needs its own memory");
  }
  EXPECT_REFUSAL(bind("", kKOut, kQOut), "but has that of q_out");
  EXPECT_REFUSAL(bind("kv_heads=0", kQOut, kQ), "but has that of q");
  EXPECT_REFUSAL(bind("in_place=1", kK, kQ), "k is written");
  EXPECT_NO_THROW(bind("", kK, kQ));
}

TEST(AttentionLayout, ScratchStaysUnder32Megabytes) {
  const Gpu gpu = gpu_for_target("sm_90a");
  for (const char* keys :
       {"seq_len=37810 head_dim=128", "seq_len=5001 head_dim=256", "seq_len=5001 head_dim=64",
        "seq_len=16 kv_len=999999 kv_heads=14 head_dim=256"}) {
    const Problem problem = fixture::problem(std::string("attention heads=56 ") + keys);
    for (const Config& config : attention::op().legal_configs(problem, gpu)) {
      const Config settings = attention::op().settings(problem, config, gpu);
      // No SM holds more blocks than its shared memory allows.
      const int blocks = gpu.sm_count * (gpu.shared_bytes / settings.at("shared_bytes"));
      const attention::Layout layout(attention::Shape(problem), 0,
                                     {settings, blocks, gpu.sm_count});
      EXPECT_LE(layout.scratch_bytes(), 32'000'000) << keys << " with " << config.key();
    }
  }
}

}  // namespace
}  // namespace tilewright
