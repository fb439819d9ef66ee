// Every constant that the host gives a rotary template. Each TW_NAME is a key of the problem, or a
// parameter or derived value of the template's space (configs/spaces/rotary/).
#pragma once

#include "common/ptx/convert.cuh"

namespace tilewright::kernel {

// ---- The problem's family

constexpr bool kBackward = TW_BACKWARD;                       // the op is rotary_backward
constexpr bool kFp32 = TW_FP32;                               // q and k are fp32
constexpr Half kElement = TW_FP16 ? Half::fp16 : Half::bf16;  // or else this
constexpr bool kFp32Tables = TW_FP32_TABLES;
constexpr int kHeads = TW_HEADS;
constexpr int kKvHeads = TW_KV_HEADS;  // 0 if there is no k
constexpr int kHeadDim = TW_HEAD_DIM;
constexpr int kRotaryDim = TW_ROTARY_DIM;       // pairs that rotate; other channels are copied
constexpr bool kInterleaved = TW_INTERLEAVED;   // channel 2i pairs with 2i + 1
constexpr bool kPositionIds = TW_POSITION_IDS;  // a tensor gives each token's row of the tables
constexpr bool kWideTables = TW_WIDE_TABLES;    // a column for each channel, and not for each pair
constexpr bool kComplexTables = TW_COMPLEX_TABLES;  // each pair's cos and then its sin
constexpr bool kAppends = TW_APPEND;  // k goes to a cache, and v to its own. See cache.cuh
constexpr bool kFp8Cache = TW_FP8_CACHE;
constexpr int kHeadDimV = TW_HEAD_DIM_V;  // 0 if there is no v

// ---- Every template

constexpr int kThreads = TW_THREADS;
constexpr int kVector = TW_VECTOR;     // channels in one load
constexpr bool kStreams = TW_STREAMS;  // its loads are marked to be evicted first
constexpr int kHeadsPerThread = TW_HEADS_A_THREAD;
constexpr int kColumns = TW_COLUMNS;  // of a head, each of two vectors
constexpr int kThreadsPerToken = TW_THREADS_PER_TOKEN;

// ---- vector.cuh

#ifdef TW_HEAD_STEP
constexpr int kHeadStep = TW_HEAD_STEP;  // between a thread's heads, of q and k together
static_assert(kThreadsPerToken == kColumns * kHeadStep);
#endif

// ---- norm.cuh and norm_backward.cuh

#ifdef TW_LANES
constexpr bool kCentres = TW_CENTRES;           // LayerNorm, and not RMSNorm
constexpr bool kAcrossHeads = TW_ACROSS_HEADS;  // all of a token's heads are one row
constexpr bool kRoundsTwice = TW_ROUNDS_TWICE;  // before the weight too
constexpr int kLanes = TW_LANES;                // threads of a team, which shares a row
constexpr int kSteps = TW_STEPS;                // a thread's columns in a row
constexpr int kQueryTeams = TW_Q_TEAMS, kKeyTeams = TW_K_TEAMS;  // of a token
static_assert(kThreads % kLanes == 0 && kThreadsPerToken % kLanes == 0);
#endif

}  // namespace tilewright::kernel
