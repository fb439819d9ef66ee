// The constants of a backward template. Each TW_NAME is a key of the problem, or a parameter or
// derived value of the template's space (configs/spaces/attention_backward/).
#pragma once

#include "attention/backward/parameters.cuh"
#include "attention/family/config.cuh"
#include "common/tile/shared_tile.cuh"

namespace tilewright::kernel {

// ---- The problem's family

constexpr bool kSinks = TW_SINKS;
constexpr bool kMaskGradient = TW_MASK_GRAD;
constexpr bool kOrdered = kDeterministic;  // a slab's shares of dQ are added in their keys' order

// ---- Both templates

constexpr int kTileM = TW_TILE_M;  // queries of a step
constexpr int kTileN = TW_KEYS;    // keys of a tile
constexpr int kThreads = TW_THREADS;
constexpr int kStages = TW_STAGES;  // steps whose queries are in shared memory
constexpr int kStorageBytes = TW_SHARED_BYTES;

// A wide head's dK and dV overflow a warp's registers. Two warps then take the same 16 keys, and
// each half of the channels.
constexpr bool kWide = TW_WIDE;
constexpr int kKeyChannels = TW_OWN_QK_CHANNELS, kValueChannels = TW_OWN_V_CHANNELS;  // of a warp
constexpr int kKeyStrips = kTileN / 16;

// In shared memory, where the rest is zeros.
constexpr int kStoredQk = kKeyChannels * (kWide ? 2 : 1);
constexpr int kStoredV = kValueChannels * (kWide ? 2 : 1);

// See row_terms.cuh.
constexpr int kRowTerms = TW_ROW_TERMS;
constexpr bool kFoldsTerms = TW_FOLDS_TERMS;

// ---- sm80/

#ifdef TW_CTAS_PER_SM
constexpr int kCtasPerSm = TW_CTAS_PER_SM;
#endif

// ---- sm90/

#ifdef TW_DQ_STAGES
constexpr int kDqStages = TW_DQ_STAGES;  // shares of dQ in shared memory
constexpr int kKvStages = TW_KV_STAGES;  // tiles in shared memory
constexpr bool kPingpong = TW_PINGPONG;  // the warpgroups take turns to start a step
#endif

}  // namespace tilewright::kernel
