// The C API of libtilewright. It needs no CUDA header.
//
// Every function is thread-safe, but for tw_store_close(). None throws, exits, writes to stdout or
// changes the caller's current device. Within a major version, functions, enumerators and slots are
// only added, and a struct that starts with `size` only grows at its end.
#ifndef TILEWRIGHT_TILEWRIGHT_H
#define TILEWRIGHT_TILEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#define TW_API_MAJOR 1
#define TW_API_MINOR 3
#define TW_API_VERSION (TW_API_MAJOR * 1000 + TW_API_MINOR)

#define TW_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

// ---- Versions and errors

typedef enum TwStatus {
  TW_OK = 0,
  TW_ERROR_USAGE = 1,        // an argument is wrong; nothing was launched
  TW_ERROR_UNSUPPORTED = 2,  // well formed, but no kernel serves it
  TW_ERROR_UNAVAILABLE = 3,  // the driver, a GPU, NVRTC or the tuner is missing
  TW_ERROR_COMPILE = 4,
  TW_ERROR_DEVICE = 5,  // the driver reported a fault
  TW_ERROR_OUT_OF_MEMORY = 6,
  TW_ERROR_STORAGE = 7,
  TW_ERROR_TUNING = 8,  // the tuner ran and failed
  TW_ERROR_INTERNAL = 9
} TwStatus;

// The TW_API_VERSION that the library was built with.
TW_EXPORT int tw_api_version(void);

// The release, such as "0.1.0".
TW_EXPORT const char* tw_version(void);

// Why this thread's last failed call failed. Valid until its next failure.
TW_EXPORT const char* tw_last_error(void);

// ---- Stores

// Winners, and the kernels loaded for them. It owns every plan, family and string that it gives.
typedef struct TwStore TwStore;

enum TwStoreFlags {
  TW_NO_SHIPPED = 1,     // ignore the winners that come with the library
  TW_NO_WANTED = 2,      // note no untuned problems, and so never write to the database
  TW_CHECK_POINTERS = 4  // ask the driver about each tensor's pointer at every launch
};

// Zero but for `size` gives the defaults.
typedef struct TwStoreOptions {
  size_t size;               // sizeof(TwStoreOptions)
  const char* database;      // by default $TILEWRIGHT_DB, else tuning.db in the user's cache
  const char* cubin_folder;  // by default cubins/ in the user's cache
  uint64_t flags;            // TwStoreFlags
} TwStoreOptions;

// `options` may be null. An absent database is empty, and a damaged one costs a warning.
TW_EXPORT TwStatus tw_store_open(const TwStoreOptions* options, TwStore** store);

// Saves the wanted problems and unloads the kernels, so no launch or CUDA graph may still need
// them. Takes null.
TW_EXPORT void tw_store_close(TwStore* store);

// Choices stay fixed until this is called; later ones then see newer winners. Plans that were given
// out stay valid and keep their kernels.
TW_EXPORT TwStatus tw_store_reload(TwStore* store);

// A problem that is planned without a winner of its own is noted in a file beside the database, for
// `tilewright tune --wanted`. This moves the notes into the database.
TW_EXPORT TwStatus tw_store_save_wanted(TwStore* store);

// Calls `visit` with each problem noted since the store was opened or reloaded.
typedef void (*TwVisitProblem)(void* user, int device, const char* problem);
TW_EXPORT TwStatus tw_store_visit_wanted(TwStore* store, TwVisitProblem visit, void* user);

typedef struct TwCounters {
  size_t size;        // sizeof(TwCounters), set by the caller
  uint64_t compiles;  // kernels that NVRTC compiled
  uint64_t kernels;   // kernels loaded, from the cache or compiled
  uint64_t plans;
  uint64_t wanted;
} TwCounters;

TW_EXPORT TwStatus tw_store_counters(TwStore* store, TwCounters* counters);

// ---- Queries
//
// A problem is written as on the command line:
//   "attention batch=1 seq_len=4608 heads=24 head_dim=128 dtype=bf16"
// A device is a CUDA ordinal.

enum TwOrigin {
  TW_ORIGIN_EXACT = 0,
  TW_ORIGIN_NEAREST = 1,  // the winner of other sizes on this kind of GPU
  TW_ORIGIN_OTHER_GPU = 2,
  TW_ORIGIN_DEFAULT = 3
};

enum TwStale { TW_STALE_TEMPLATE = 1, TW_STALE_NVRTC = 2, TW_STALE_DRIVER = 4 };

typedef struct TwAnswer {
  size_t size;     // sizeof(TwAnswer), set by the caller
  int32_t origin;  // TwOrigin
  uint32_t stale;  // TwStale: what has changed since the winner was timed
  const char* template_name;
  const char* config;        // "hopper cluster=1 cut=1 ..."
  const char* precision;     // the config's class: the one asked for, or a more exact one
  const char* from_problem;  // what the winner was tuned for, and where; "" for a default
  const char* from_gpu;
  double lat_ms;                // 0 unless the origin is exact
  const char* faster_baseline;  // PyTorch's kernel that beat the winner when tuned, or ""
} TwAnswer;

// Never compiles or tunes. A thread's repeat of a query takes no lock and allocates nothing.
TW_EXPORT TwStatus tw_query(TwStore* store, int device, const char* problem, TwAnswer* answer);

// For a GPU that need not be present: a name, a word of one such as "H100", or "sm_89". It does not
// initialise CUDA.
TW_EXPORT TwStatus tw_query_gpu(TwStore* store, const char* gpu, const char* problem,
                                TwAnswer* answer);

// Refuses a problem, or its op's scalars, beyond what the op can do on any GPU, as a launch would.
// It needs no store, and leaves CUDA alone. Scalars past the count are 0.
TW_EXPORT TwStatus tw_check(const char* problem, const double* scalars, size_t scalar_count);

// Takes the text of a CUDA file that changes attention's scores, and gives the value of the key
// `variant` that stands for it. The name lasts as long as the process. Nothing is compiled yet.
TW_EXPORT TwStatus tw_add_variant(const char* source, const char** name);

// ---- Arguments

enum TwDType {
  TW_BF16 = 0,
  TW_FP16 = 1,
  TW_FP32 = 2,
  TW_INT32 = 3,
  TW_INT64 = 4,
  TW_BOOL = 5,
  TW_FP8 = 6  // e4m3, with no infinity
};

#define TW_MAX_RANK 6
#define TW_HOST (-1)

// Memory that the caller owns. Rank 0 means absent.
typedef struct TwTensor {
  void* data;
  int32_t device;  // where `data` lies: an ordinal, or TW_HOST, which is refused
  int32_t dtype;   // TwDType
  int32_t rank;
  int64_t shape[TW_MAX_RANK];
  int64_t strides[TW_MAX_RANK];  // in elements; the last is 1
} TwTensor;

// Both arrays are indexed by the op's slots. Tensors past the count are absent, and scalars 0.
typedef struct TwArguments {
  const TwTensor* tensors;
  size_t tensor_count;
  const double* scalars;
  size_t scalar_count;
} TwArguments;

// The words before a colon are keys of the problem. q, k, v and out are aligned to 16 bytes.
enum TwAttentionTensor {
  TW_ATTENTION_Q = 0,             // [batch, seq_len, heads, head_dim]; packed: [tokens, heads, ...]
  TW_ATTENTION_K = 1,             // [batch, kv_len, kv_heads, head_dim]; packed: [tokens, ...];
                                  // page_size: [pages, page_size, kv_heads, head_dim]
  TW_ATTENTION_V = 2,             // as k, with head_dim_v channels; shared_kv: absent
  TW_ATTENTION_OUT = 3,           // as q, with head_dim_v channels
  TW_ATTENTION_LSE = 4,           // lse: fp32 [batch, heads, seq_len]; packed: [heads, tokens]
  TW_ATTENTION_CU_SEQLENS_Q = 5,  // packed: int32 [batch + 1]
  TW_ATTENTION_CU_SEQLENS_K = 6,  // packed without page_size: int32 [batch + 1]
  TW_ATTENTION_KV_LENS = 7,       // kv_lens or page_size: int32 [batch], the keys in use
  TW_ATTENTION_KEY_MASK = 8,      // key_mask: bool [batch, kv_len], true attends
  TW_ATTENTION_BLOCK_TABLE = 9,   // page_size: int32 [batch, pages of a sequence]
  TW_ATTENTION_SINKS = 10,        // sinks: [heads], in fp32 or q's dtype

  // These take any strides, and broadcast to their shape as in PyTorch. Rows and columns count
  // blocks of block_m queries and block_n keys. With density, block_mask is an output of its whole
  // shape, and so is lse.
  TW_ATTENTION_MASK = 11,                // mask: [batch, heads, seq_len, kv_len]
  TW_ATTENTION_BLOCK_MASK = 12,          // block_mask: bool [batch, heads, rows, columns]
  TW_ATTENTION_KV_NUM_BLOCKS = 13,       // block_lists: int32 [batch, heads, rows]
  TW_ATTENTION_KV_INDICES = 14,          // block_lists: int32 [batch, heads, rows, any]
  TW_ATTENTION_FULL_KV_NUM_BLOCKS = 15,  // the same two for blocks in which the variant hides
  TW_ATTENTION_FULL_KV_INDICES = 16,     // nothing; both may be absent

  TW_ATTENTION_VARIANT_TENSORS = 17,  // variant: the first of up to 16, with any strides
  TW_ATTENTION_DROPOUT_SEED = 33,     // dropout: int64 [1]. Equal seeds drop the same weights

  // attention_backward reads all of the above, out and lse always. Each of these has the shape of
  // the tensor that it is the gradient of.
  TW_ATTENTION_D_OUT = 34,
  TW_ATTENTION_D_LSE = 35,  // lse: fp32
  TW_ATTENTION_DQ = 36,     // from here on, outputs
  TW_ATTENTION_DK = 37,
  TW_ATTENTION_DV = 38,
  TW_ATTENTION_D_MASK = 39,   // mask_grad: fp32, contiguous
  TW_ATTENTION_D_SINKS = 40,  // sinks: fp32

  TW_ATTENTION_K_SCALE =
      41,  // fp8_cache: fp32 [1] or [kv_heads], by which k's values are multiplied
  TW_ATTENTION_V_SCALE = 42
};

enum TwAttentionScalar {
  TW_ATTENTION_SCALE = 0,           // 0 means 1 / sqrt(head_dim)
  TW_ATTENTION_SOFTCAP = 1,         // softcap: scores become cap * tanh(score / cap)
  TW_ATTENTION_MAX_SEQ_LEN = 2,     // packed: no sequence has more queries
  TW_ATTENTION_MAX_KV_LEN = 3,      // packed without page_size: no sequence has more keys
  TW_ATTENTION_WINDOW = 4,          // window: this call's, if it differs from the family's
  TW_ATTENTION_DROPOUT_P = 5,       // dropout: the chance that a weight is dropped, below 1
  TW_ATTENTION_DENSITY = 6,         // density: the share of each row's blocks to choose, in (0, 1]
  TW_ATTENTION_DENSE_TOKENS = 7,    // density: the first so many tokens see and are seen by all
  TW_ATTENTION_VARIANT_SCALARS = 8  // variant: the first of up to 64
};

enum TwRotaryTensor {
  TW_ROTARY_Q = 0,      // [batch, seq_len, heads, head_dim]
  TW_ROTARY_K = 1,      // [batch, seq_len, kv_heads, head_dim]; absent if kv_heads is 0
  TW_ROTARY_COS = 2,    // [positions, 1, rotary_dim], perhaps after an axis for the batch;
                        // wide_tables or complex_tables: twice as wide; absent if rotary_dim is 0
  TW_ROTARY_SIN = 3,    // as cos; complex_tables: absent, as cos holds both in turn
  TW_ROTARY_Q_OUT = 4,  // as q; in_place: absent
  TW_ROTARY_K_OUT = 5,  // as k; in_place: absent
  TW_ROTARY_POSITION_IDS = 6,  // position_ids: int64 [batch, seq_len]

  // These are in q's dtype or fp32, and each may be absent.
  TW_ROTARY_Q_NORM = 7,  // norm: weights, [head_dim]; across_heads: [heads * head_dim]
  TW_ROTARY_K_NORM = 8,  // the same for k
  TW_ROTARY_Q_BIAS = 9,  // norm=layer: as the weights
  TW_ROTARY_K_BIAS = 10,

  // rotary_backward reads the tables and the positions, and with a norm q, k and their weights.
  // Each of these has the shape of the tensor that it is the gradient of.
  TW_ROTARY_D_Q_OUT = 11,
  TW_ROTARY_D_K_OUT = 12,
  TW_ROTARY_DQ = 13,  // from here on, outputs
  TW_ROTARY_DK = 14,
  TW_ROTARY_D_Q_NORM = 15,  // these four are fp32, and each may be absent
  TW_ROTARY_D_K_NORM = 16,
  TW_ROTARY_D_Q_BIAS = 17,
  TW_ROTARY_D_K_BIAS = 18,

  // append: k goes to its cache and not to K_OUT, and v to its own. Without head_dim_v there is no
  // v.
  TW_ROTARY_V = 19,        // [batch, seq_len, kv_heads, head_dim_v]
  TW_ROTARY_K_CACHE = 20,  // [pages, page_size, kv_heads, head_dim]; fp8_cache: of TW_FP8
  TW_ROTARY_V_CACHE = 21,
  TW_ROTARY_SLOTS = 22,    // int32 or int64 [batch, seq_len]; one outside the cache is skipped
  TW_ROTARY_K_SCALE = 23,  // fp8_cache: fp32 [1] or [kv_heads], by which k is divided
  TW_ROTARY_V_SCALE = 24
};

enum TwRotaryScalar {
  TW_ROTARY_EPS = 0,           // norm: added to the variance
  TW_ROTARY_WEIGHT_OFFSET = 1  // norm: 0 or 1, added to each weight
};

// ---- Manifests

// Reads a manifest, by its op's name or from its path, and describes the op as JSON: see
// docs/manifests.md. The text lasts as long as the process.
TW_EXPORT TwStatus tw_add_op(const char* name_or_path, const char** description);

// `op` is a manifest's op, with the constants that its inputs do not show, as in "gate act=gelu".
// From the inputs in their slots, this makes each output a contiguous tensor that lacks only its
// data, and calls `visit` with the family. It leaves CUDA alone.
TW_EXPORT TwStatus tw_infer_call(const char* op, TwTensor* tensors, size_t tensor_count,
                                 TwVisitProblem visit, void* user);

// ---- Plans

// A kernel that is loaded on a device. It is chosen for some sizes, but is correct for any batch
// and lengths. It runs in the caller's current context if that is on its device, else in the
// primary one.
typedef struct TwPlan TwPlan;

// Compiles the kernel unless it is cached.
TW_EXPORT TwStatus tw_make_plan(TwStore* store, int device, const char* problem,
                                const TwPlan** plan);

// Makes the plans of a suite, a shipped one's name or a file, so that running its problems later
// compiles nothing and reads no disk.
TW_EXPORT TwStatus tw_prepare_suite(TwStore* store, int device, const char* suite);

TW_EXPORT TwStatus tw_plan_answer(const TwPlan* plan, TwAnswer* answer);

TW_EXPORT TwStatus tw_plan_scratch_bytes(const TwPlan* plan, const TwArguments* arguments,
                                         size_t* bytes);

// Queues the work on `stream`, a cudaStream_t or CUstream of the plan's device. `scratch` is device
// memory aligned to 256 bytes, which may hold anything and is in use until the work ends; null if
// none is needed. Never allocates, compiles or synchronises, so a CUDA graph can capture it.
TW_EXPORT TwStatus tw_plan_launch(const TwPlan* plan, const TwArguments* arguments, void* scratch,
                                  size_t scratch_bytes, void* stream);

// ---- Families: for callers whose sizes vary, such as a framework's binding

// A problem without its batch and lengths, on one device.
typedef struct TwFamily TwFamily;

// `family` is like "attention heads=32 kv_heads=8 head_dim=128 dtype=bf16 causal=1"; sizes in it
// are ignored. Equal families give the same handle. This parses text, so keep the handle.
TW_EXPORT TwStatus tw_family(TwStore* store, int device, const char* family, TwFamily** handle);

// Calls `visit` with the problem that these tensors make, for a query or a tuning. An empty size
// counts as 1.
TW_EXPORT TwStatus tw_family_problem(TwFamily* family, const TwArguments* arguments,
                                     TwVisitProblem visit, void* user);

// The plan for these tensors' sizes. A family's first call compiles what any size will need. The
// first call in a range of sizes chooses its plan; later ones take no lock and allocate nothing.
TW_EXPORT TwStatus tw_family_plan(TwFamily* family, const TwArguments* arguments,
                                  const TwPlan** plan);

// Returns scratch as tw_plan_launch() takes it, or null if there is no room. It must not throw.
typedef void* (*TwAllocate)(void* user, size_t bytes);

// Picks the plan and launches it. `allocate` is called at most once, and only if scratch is needed.
TW_EXPORT TwStatus tw_family_launch(TwFamily* family, const TwArguments* arguments,
                                    TwAllocate allocate, void* user, void* stream);

// ---- Tuning

// Zero but for `size` gives the defaults.
typedef struct TwTuneOptions {
  size_t size;            // sizeof(TwTuneOptions)
  double budget_seconds;  // by default no limit
  // The `tilewright` command. By default $TILEWRIGHT_PROGRAM, else the one installed with the
  // library, else the one on the PATH.
  const char* program;
} TwTuneOptions;

// Tunes a problem, a suite or, if `workloads` is null, the wanted problems; then reloads the store.
// It runs `tilewright tune` and waits, with progress on stderr. `options` may be null.
TW_EXPORT TwStatus tw_tune(TwStore* store, int device, const char* workloads,
                           const TwTuneOptions* options);

#ifdef __cplusplus
}
#endif

#endif  // TILEWRIGHT_TILEWRIGHT_H
