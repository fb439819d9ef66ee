// Every constant that the host gives an attention template. Each TW_NAME is an option of the
// problem (src/ops/attention/options.cpp), or a parameter or derived value of the template's space
// (configs/spaces/attention/). Sizes and strides are not here: they arrive in parameters.cuh.
#pragma once

#include "attention/parameters.cuh"
#include "attention/variants/variant.cuh"
#include "common/ptx/convert.cuh"

namespace tilewright::kernel {

// ---- The problem's family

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

// A dense mask, and the type of its elements.
constexpr bool kMask = TW_MASK;
constexpr int kMaskBytes = TW_MASK_BYTES;  // 1: bool; 2: kElement, added; 4: fp32, added

constexpr int kSlabBytes = TW_SLAB_BYTES;  // of shared memory, for a block of 16 of its rows

// Whole blocks of queries and keys are hidden, by a table of them or by FlexAttention's lists.
constexpr bool kBlockLists = TW_BLOCK_LISTS;
constexpr bool kBlockMask = TW_BLOCK_MASK || kBlockLists;
constexpr int kBlockM = TW_BLOCK_M, kBlockN = TW_BLOCK_N;

// Whether a launch lists each tile's KV blocks first. See sparse/launches.cuh.
constexpr bool kListed = kMask || kBlockMask;

// Only the preprocessor can leave a whole kernel out.
#define HAS_MASK TW_MASK
#define HAS_BLOCK_LISTS TW_BLOCK_LISTS
#define IS_LISTED (TW_MASK || TW_BLOCK_MASK || TW_BLOCK_LISTS)

constexpr bool kUserVariant = TW_VARIANT;

// Whether the host may split tiles between CTAs. It can only if every tile sees the same keys.
constexpr bool kStreamK = TW_EQUAL_TILES;

// Softcap, sinks and the like, in the order in which they apply.
using ActiveVariants = Variants<TW_VARIANTS>;

// ---- Every template

constexpr int kTileM = TW_TILE_M;                  // rows of queries that a CTA takes
constexpr int kTileN = TW_KEYS;                    // keys in a KV block
constexpr int kThreads = TW_THREADS;               // of a CTA
constexpr int kPackedHeads = TW_PACKED_HEADS;      // heads of one group that share a tile's rows
constexpr bool kQInRegisters = TW_Q_IN_REGISTERS;  // else each block reads them from shared memory
constexpr int kStorageBytes = TW_STORAGE_BYTES;    // of shared memory, which SharedStorage must fit
constexpr int kPartialBytes = TW_PARTIAL_BYTES;    // of scratch, for a CTA's stream-K partial
constexpr bool kMayRetry = TW_MAY_RETRY;           // a lazy softmax can overflow the output
static_assert(kTileM % 16 == 0 && kTileN % 16 == 0 && kGroupSize % kPackedHeads == 0);

// The rows of a WorkTile, which the CTAs of a cluster share.
#ifdef TW_CLUSTER
constexpr int kWorkRows = kTileM * TW_CLUSTER;
#else
constexpr int kWorkRows = kTileM;
#endif

#ifdef TW_CTAS_PER_SM
constexpr int kCtasPerSm = TW_CTAS_PER_SM;  // that must fit, which bounds the registers
#endif

// How many steps of 16 keys of P·V are a commit group of their own. See sm90/mainloop.cuh.
constexpr int kEarlySteps = TW_EARLY_STEPS;

// ---- sm80/

#ifdef TW_SLOTS
constexpr int kSlots = TW_SLOTS;       // buffers in the ring, each for a block of keys or of values
constexpr int kWarpTiles = TW_STRIPS;  // tiles of 16 rows that a warp takes
static_assert(kTileM == 16 * kWarpTiles * kThreads / 32);
#endif

#ifdef TW_ADMITS_EARLY
constexpr bool kAdmitsEarly = TW_ADMITS_EARLY;  // decode lets its next launch start at once
#endif

// ---- sm90/

#ifdef TW_STAGES
constexpr int kStages = TW_STAGES;  // blocks of keys, and as many of values, in shared memory
constexpr int kConsumerWarpgroups = TW_GROUPS;  // each takes 64 rows
constexpr bool kOverlap = TW_OVERLAP;     // a block's Q·K runs with the P·V of the block before
constexpr int kClusterSize = TW_CLUSTER;  // CTAs that share each KV block by multicast
constexpr int kBoxKeys = TW_BOX_KEYS;     // keys in one TMA load
constexpr int kProducerRegisters = TW_PRODUCER_REGISTERS;  // of a thread, after setmaxnreg
constexpr int kConsumerRegisters = TW_CONSUMER_REGISTERS;
static_assert(kTileM == 64 * kConsumerWarpgroups && kThreads == 128 * (kConsumerWarpgroups + 1));
#endif

// ---- quant/

#ifdef TW_FP8
constexpr bool kFp8 = TW_FP8;  // weights and values are FP8, and not of the inputs' type
#endif

}  // namespace tilewright::kernel
