#include "launcher.h"

#include <array>
#include <atomic>
#include <exception>
#include <mutex>
#include <optional>
#include <set>

#include "tensors.h"

namespace tilewright::python {
namespace {

std::array<std::atomic<std::uint64_t>, 4> launches;
std::atomic<TwStore*> opened_store;

std::atomic<bool> recording;
std::mutex recorded_mutex;
std::set<std::pair<int, std::string>> recorded;

// tilewright/_native.py knows these first words.
[[noreturn]] void fail_for_want_of_a_kernel() {
  throw std::runtime_error(
      fmt::format("tilewright has no kernel for this GPU: {}", tw_last_error()));
}

// It is never closed: CUDA graphs may hold its kernels until the process ends.
TwStatus open_store(TwStore** store) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  *store = opened_store;
  if (*store != nullptr) return TW_OK;
  const TwStatus status = tw_store_open(nullptr, store);
  if (status == TW_OK) opened_store = *store;
  return status;
}

// PyTorch's allocator reuses a block only later on the same stream, so it may be freed at once.
struct Scratch {
  int device;
  std::optional<Tensor> tensor{};
  std::exception_ptr failure{};

  static void* provide(void* self, std::size_t bytes) {
    Scratch& scratch = *static_cast<Scratch*>(self);
    TwTensor view{nullptr, scratch.device, TW_BOOL, 1, {static_cast<std::int64_t>(bytes)}, {1}};
    try {
      scratch.tensor = allocate(view);
    } catch (...) {
      scratch.failure = std::current_exception();
    }
    return view.data;
  }
};

}  // namespace

void check(TwStatus status) {
  if (status == TW_OK) return;
  if (status == TW_ERROR_USAGE || status == TW_ERROR_UNSUPPORTED) refuse("{}", tw_last_error());
  if (status == TW_ERROR_UNAVAILABLE || status == TW_ERROR_COMPILE) fail_for_want_of_a_kernel();
  if (status == TW_ERROR_OUT_OF_MEMORY) {
    throw std::runtime_error(fmt::format("CUDA out of memory. {}", tw_last_error()));
  }
  throw std::runtime_error(tw_last_error());
}

TwFamily* find_family(int device, const std::string& text) {
  TwStore* store = nullptr;
  check(open_store(&store));
  TwFamily* family = nullptr;
  check(tw_family(store, device, text.c_str(), &family));
  return family;
}

void launch(OpName op, TwFamily* family, int device, const TwArguments& arguments) {
  Scratch scratch{device};
  const TwStatus status =
      tw_family_launch(family, &arguments, Scratch::provide, &scratch, current_stream(device));
  if (scratch.failure) std::rethrow_exception(scratch.failure);
  if (const TwPlan* plan = nullptr;
      status == TW_ERROR_DEVICE && tw_family_plan(family, &arguments, &plan) != TW_OK) {
    fail_for_want_of_a_kernel();
  }
  check(status);
  launches.at(static_cast<std::size_t>(op)).fetch_add(1, std::memory_order_relaxed);
}

bool is_recording() { return recording.load(std::memory_order_relaxed); }

void record(TwFamily* family, const TwArguments& arguments) {
  const auto keep = [](void* /*user*/, int device, const char* problem) {
    const std::scoped_lock lock(recorded_mutex);
    recorded.emplace(device, problem);
  };
  check(tw_family_problem(family, &arguments, keep, nullptr));
}

// For tilewright/_native.py.
extern "C" {

// Returns why it failed, or null. Only the first call does anything.
TW_EXPORT const char* tilewright_define_ops() {
  static const std::string failure = []() -> std::string {
    try {
      define_attention_ops();
      define_training_ops();
      define_rotary_ops();
      return "";
    } catch (const std::exception& error) {
      return error.what();
    }
  }();
  return failure.empty() ? nullptr : failure.c_str();
}

TW_EXPORT const char* tilewright_last_refusal() { return last_refusal.c_str(); }

TW_EXPORT TwStatus tilewright_open_store(TwStore** store) { return open_store(store); }

// Plans a kernel that compiles quickly, in a store that notes nothing. That store stays open, since
// unloading a kernel would end a CUDA graph's capture.
TW_EXPORT TwStatus tilewright_check_device(int device) {
  static TwStore* const store = [] {
    const TwStoreOptions options{sizeof(TwStoreOptions), nullptr, nullptr,
                                 TW_NO_WANTED | TW_NO_SHIPPED};
    TwStore* opened = nullptr;
    tw_store_open(&options, &opened);
    return opened;
  }();
  const TwPlan* plan = nullptr;
  return tw_make_plan(
      store, device, "rotary batch=1 seq_len=1 heads=1 head_dim=16 rotary_dim=8 dtype=fp16", &plan);
}

TW_EXPORT TwStatus tilewright_save_wanted() {
  TwStore* store = opened_store;
  return store == nullptr ? TW_OK : tw_store_save_wanted(store);
}

TW_EXPORT std::uint64_t tilewright_launches(OpName op) {
  return launches.at(static_cast<std::size_t>(op));
}

TW_EXPORT void tilewright_reset_launches() {
  for (auto& count : launches) count = 0;
}

// False if a recording is under way.
TW_EXPORT bool tilewright_start_recording() { return !recording.exchange(true); }

TW_EXPORT void tilewright_stop_recording(TwVisitProblem visit) {
  decltype(recorded) problems;
  {
    const std::scoped_lock lock(recorded_mutex);
    recording = false;
    problems.swap(recorded);
  }
  for (const auto& [device, problem] : problems) visit(nullptr, device, problem.c_str());
}

}  // extern "C"

}  // namespace tilewright::python
