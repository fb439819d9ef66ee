// The constants of a forward template. Each TW_NAME is a parameter or derived value of its space
// (configs/spaces/attention/). Sizes and strides are not here: they arrive in parameters.cuh.
#pragma once

#include "attention/family/config.cuh"

namespace tilewright::kernel {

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

constexpr int kSlabBytes = TW_SLAB_BYTES;  // of shared memory, for a block of 16 rows of a mask

// The output of a wide head overflows a warp's registers, so two warps take a slice of it each.
constexpr int kSlices = TW_SLICES;
constexpr int kOwnChannels =
    kSlices == 1 ? kHeadDimVPadded : 64 * ceil_div(kHeadDimV, 64 * kSlices);

// Whether the host may pass tiles from CTA to CTA. It can only if every tile sees the same keys.
constexpr bool kStreamK = TW_EQUAL_TILES && kSlices == 1;

// Whether a tile's keys may be split, evenly by the host or by a plan. See split/parts.cuh.
#ifdef TW_FILL
constexpr bool kSplitsEvenly = true;
#else
constexpr bool kSplitsEvenly = false;
#endif
constexpr bool kBalanced = TW_BALANCED;
constexpr bool kSplits = kSplitsEvenly || kBalanced;
#define IS_BALANCED TW_BALANCED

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
static_assert(kTileM == 16 * kWarpTiles * kThreads / 32 / kSlices);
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
static_assert(kTileM == 64 * kConsumerWarpgroups);
#endif

// ---- sm90/wide/

#ifdef TW_HELD_STEPS
constexpr int kHeldSteps = TW_HELD_STEPS;    // of 16 channels of the queries, in registers
constexpr bool kPrefetches = TW_PREFETCHES;  // the next block, into the L2
constexpr int kScorerRegisters = TW_SCORER_REGISTERS;
#endif

// ---- quant/

#ifdef TW_FP8
constexpr bool kFp8 = TW_FP8;  // weights and values are FP8, and not of the inputs' type
#endif

}  // namespace tilewright::kernel
