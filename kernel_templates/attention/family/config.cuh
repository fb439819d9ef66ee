// The constants of a problem's family, which the forward and the backward templates share. Each
// TW_NAME is an option of the problem (src/ops/attention/options.cpp), or follows from them.
#pragma once

#include "attention/parameters.cuh"
#include "attention/variants/variant.cuh"
#include "common/ptx/convert.cuh"

namespace tilewright::kernel {

constexpr Half kElement = TW_FP16 ? Half::fp16 : Half::bf16;  // of q, k, v and out
constexpr int kHeadDimQk = TW_HEAD_DIM;
constexpr int kHeadDimV = TW_HEAD_DIM_V;   // and of out
constexpr int kGroupSize = TW_GROUP_SIZE;  // query heads that share a head of keys
static_assert(kHeadDimQk % 8 == 0 && kHeadDimV % 8 == 0, "rows move in chunks of 16 bytes");

// A product takes 16 channels a step, so the rest of the last step is zeros.
constexpr int kHeadDimQkPadded = TW_QK_CHANNELS;
constexpr int kHeadDimVPadded = TW_V_CHANNELS;

constexpr bool kCausal = TW_CAUSAL;
constexpr bool kTopLeft = TW_TOP_LEFT;  // the first query sits at the first key
constexpr bool kWindowed = TW_WINDOW;   // a sliding window, whose length is a run-time argument
constexpr bool kKeyMask = TW_KEY_MASK;  // a padding mask
constexpr bool kKvLens = TW_KV_LENS;  // a tensor says how many of a sequence's key slots are in use
constexpr int kPageSize = TW_PAGE_SIZE;  // keys in a page of the cache; 0 if it has no pages
constexpr bool kPacked = TW_PACKED;      // sequences of several lengths lie end to end (varlen)
constexpr bool kLse = TW_LSE;            // each row's log-sum-exp is an output
constexpr bool kDropout = TW_DROPOUT;
constexpr bool kFp8Cache = TW_FP8_CACHE;           // k and v are e4m3, with scales
constexpr bool kSharedKv = TW_SHARED_KV;           // v is the first channels of k
constexpr bool kDeterministic = TW_DETERMINISTIC;  // no bit depends on timing, or on batch mates

// A dense mask, and the type of its elements.
constexpr bool kMask = TW_MASK;
constexpr int kMaskBytes = TW_MASK_BYTES;  // 1: bool; 2: kElement, added; 4: fp32, added

// Whole blocks of queries and keys are hidden, by a table of them or by FlexAttention's lists.
constexpr bool kBlockLists = TW_BLOCK_LISTS;
constexpr bool kBlockMask = TW_BLOCK_MASK || kBlockLists;
constexpr int kBlockM = TW_BLOCK_M, kBlockN = TW_BLOCK_N;

// Whether a launch lists each tile's KV blocks first. See sparse/launches.cuh.
constexpr bool kListed = kMask || kBlockMask;

// Only the preprocessor can leave a whole kernel out.
#define HAS_MASK TW_MASK
#define HAS_DENSITY TW_DENSITY
#define HAS_BLOCK_LISTS TW_BLOCK_LISTS
#define IS_LISTED (TW_MASK || TW_BLOCK_MASK || TW_BLOCK_LISTS)

constexpr bool kUserVariant = TW_VARIANT;

// Softcap, sinks and the like, in the order in which they apply.
using ActiveVariants = Variants<TW_VARIANTS>;

// Caches and packed batches have slots that hold no key of the sequence: unused, freed or
// another's.
constexpr bool kHasStraySlots = kKvLens || kPacked;

constexpr float kLog2E = 1.44269504F;

}  // namespace tilewright::kernel
