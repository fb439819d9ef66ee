// The C header's numbers are frozen, and reach the ops as they are.
#include <gtest/gtest.h>
#include <tilewright/tilewright.h>

#include <map>

#include "ops/attention/attention.h"
#include "ops/registry.h"
#include "ops/rotary/rotary.h"
#include "runtime/problem_text.h"

namespace tilewright {
namespace {

using Slots = std::map<std::string, std::size_t>;

Slots slots_of(std::initializer_list<const char*> families) {
  Slots slots;
  for (const char* text : families) {
    const Problem family = parse_family(text);
    const Op& op = find_op(family.op);
    for (const Buffer& buffer : op.buffers(op.size_reader(family)->smallest_problem())) {
      slots[buffer.name] = buffer.slot;
    }
  }
  return slots;
}

TEST(Slots, OfAttentionsTensorsAreTheHeaders) {
  EXPECT_EQ(slots_of({"attention heads=1 head_dim=8 dtype=bf16 packed=1 lse=1 key_mask=1 sinks=1",
                      "attention heads=1 head_dim=8 dtype=bf16 page_size=16"}),
            (Slots{{"q", TW_ATTENTION_Q},
                   {"k", TW_ATTENTION_K},
                   {"v", TW_ATTENTION_V},
                   {"out", TW_ATTENTION_OUT},
                   {"lse", TW_ATTENTION_LSE},
                   {"cu_seqlens_q", TW_ATTENTION_CU_SEQLENS_Q},
                   {"cu_seqlens_k", TW_ATTENTION_CU_SEQLENS_K},
                   {"kv_lens", TW_ATTENTION_KV_LENS},
                   {"key_mask", TW_ATTENTION_KEY_MASK},
                   {"block_table", TW_ATTENTION_BLOCK_TABLE},
                   {"sinks", TW_ATTENTION_SINKS}}));
}

TEST(Slots, OfAttentionsScalarsAreTheHeaders) {
  using namespace attention;  // NOLINT(google-build-using-namespace): for the slots
  EXPECT_EQ((std::vector<int>{kScale, kSoftcap, kMaxSeqLen, kMaxKvLen, kWindow}),
            (std::vector<int>{TW_ATTENTION_SCALE, TW_ATTENTION_SOFTCAP, TW_ATTENTION_MAX_SEQ_LEN,
                              TW_ATTENTION_MAX_KV_LEN, TW_ATTENTION_WINDOW}));
}

TEST(Slots, OfRotaryAreTheHeaders) {
  EXPECT_EQ(
      slots_of({"rotary heads=1 head_dim=8 rotary_dim=4 dtype=bf16 position_ids=1 norm=layer"}),
      (Slots{{"q", TW_ROTARY_Q},
             {"k", TW_ROTARY_K},
             {"cos", TW_ROTARY_COS},
             {"sin", TW_ROTARY_SIN},
             {"q_out", TW_ROTARY_Q_OUT},
             {"k_out", TW_ROTARY_K_OUT},
             {"position_ids", TW_ROTARY_POSITION_IDS},
             {"q_norm", TW_ROTARY_Q_NORM},
             {"k_norm", TW_ROTARY_K_NORM},
             {"q_bias", TW_ROTARY_Q_BIAS},
             {"k_bias", TW_ROTARY_K_BIAS}}));
  EXPECT_EQ((std::vector<int>{rotary::kEps, rotary::kWeightOffset}),
            (std::vector<int>{TW_ROTARY_EPS, TW_ROTARY_WEIGHT_OFFSET}));
}

}  // namespace
}  // namespace tilewright
