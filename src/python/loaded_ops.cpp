// The ops that tilewright.load_op defines, one for each manifest.

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "launcher.h"
#include "libtorch/dispatcher.h"
#include "tensors.h"

namespace tilewright::python {
namespace {

constexpr std::size_t kMostOps = 256;
constexpr std::size_t kMostTensors = 12, kMostScalars = 8;  // as a manifest has

struct LoadedOp {
  std::string text;  // as tw_infer_call() takes it
  // A letter for each argument: Tensor, Output, Float or Integer. The schema has all but outputs.
  std::string kinds;
};
std::array<LoadedOp, kMostOps> loaded;

using Views = std::array<TwTensor, kMostTensors>;

// What follows from the inputs' devices, dtypes and shapes.
struct Inferred {
  TwFamily* family;
  Views views;
};

const Inferred& infer(std::size_t index, Views views, std::size_t count) {
  constexpr std::size_t kMostShapes = 1024;
  thread_local std::map<std::vector<std::int64_t>, Inferred> known;
  thread_local std::vector<std::int64_t> key;
  key.assign(1, static_cast<std::int64_t>(index));
  for (const TwTensor& view : std::span(views).first(count)) {
    key.insert(key.end(), {view.device, view.dtype, view.rank});
    key.insert(key.end(), view.shape, view.shape + view.rank);
  }
  if (const auto found = known.find(key); found != known.end()) return found->second;

  std::string family;
  const auto keep = [](void* to, int /*device*/, const char* text) {
    *static_cast<std::string*>(to) = text;
  };
  check(tw_infer_call(loaded.at(index).text.c_str(), views.data(), count, keep, &family));
  expect_gpu("each tensor", views[0]);
  if (known.size() == kMostShapes) known.clear();
  return known[key] = {find_family(views[0].device, family), views};
}

void call(std::size_t index, torch::Slot* stack) {
  const std::string& kinds = loaded.at(index).kinds;
  // All are taken over before any can be refused, so that none leaks.
  std::array<Tensor, kMostTensors> tensors;
  std::array<double, kMostScalars> scalars{};
  std::size_t count = 0, scalar_count = 0;
  for (const torch::Slot* next = stack; const char kind : kinds) {
    if (kind == 'F') scalars.at(scalar_count++) = torch::unbox<double>(*next++);
    if (kind == 'I')
      scalars.at(scalar_count++) = static_cast<double>(torch::unbox<std::int64_t>(*next++));
    if (kind == 'T') tensors.at(count++) = torch::unbox<Tensor>(*next++);
    if (kind == 'O') ++count;
  }
  Views views{};
  for (std::size_t slot = 0; slot < count; ++slot) {
    if (tensors.at(slot).defined()) views.at(slot) = view_of("a tensor", tensors.at(slot));
  }
  const Inferred& inferred = infer(index, views, count);
  std::vector<Tensor> outputs;
  for (std::size_t slot = 0; slot < count; ++slot) {
    if (!tensors.at(slot).defined())
      outputs.push_back(allocate(views.at(slot) = inferred.views.at(slot)));
  }
  const TwArguments arguments{views.data(), count, scalars.data(), scalar_count};
  launch(OpName::loaded, inferred.family, views[0].device, arguments);
  if (is_recording()) record(inferred.family, arguments);
  for (Tensor& output : outputs) *stack++ = torch::box(std::move(output));
}

// PyTorch's stable ABI takes a bare function, so each op needs one of its own.
constexpr auto kKernels = []<std::size_t... kIndexes>(std::index_sequence<kIndexes...>) {
  return std::array<torch::BoxedKernel, kMostOps>{
      [](torch::Slot* stack, std::uint64_t, std::uint64_t) { call(kIndexes, stack); }...};
}(std::make_index_sequence<kMostOps>());

}  // namespace

// For tilewright/_native.py. Returns why it failed, or null.
extern "C" TW_EXPORT const char* tilewright_define_loaded_op(const char* schema, const char* text,
                                                             const char* kinds) {
  static std::mutex mutex;
  static std::size_t count = 0;
  const std::scoped_lock lock(mutex);
  try {
    if (count == kMostOps) refuse("a process may load at most {} ops", kMostOps);
    loaded.at(count) = {text, kinds};
    torch::define_op(schema, kKernels.at(count));
    ++count;
    return nullptr;
  } catch (const std::exception& error) {
    return (last_refusal = error.what()).c_str();
  }
}

}  // namespace tilewright::python
