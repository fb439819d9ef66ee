// The C API with owners and exceptions, for C++17 and later. tilewright.h has the contracts.
#pragma once

#include <tilewright/tilewright.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>

namespace tw {

class Error : public std::runtime_error {
 public:
  Error(TwStatus status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] TwStatus status() const { return status_; }

 private:
  TwStatus status_;
};

inline void check(TwStatus status) {
  if (status != TW_OK) throw Error(status, tw_last_error());
}

inline void check_problem(const std::string& problem, std::initializer_list<double> scalars = {}) {
  check(tw_check(problem.c_str(), scalars.begin(), scalars.size()));
}

inline std::string add_variant(const std::string& source) {
  const char* name = nullptr;
  check(tw_add_variant(source.c_str(), &name));
  return name;
}

// A struct of the C API with its `size` set, and all else zero.
template <class Struct>
Struct sized() {
  Struct made{};
  made.size = sizeof(Struct);
  return made;
}

// A contiguous tensor. For a view, change its strides.
inline TwTensor tensor(const void* data, TwDType dtype, std::initializer_list<std::int64_t> shape,
                       int device = 0) {
  if (shape.size() > TW_MAX_RANK) {
    throw Error(TW_ERROR_USAGE, "a tensor has at most " + std::to_string(TW_MAX_RANK) +
                                    " dimensions, not " + std::to_string(shape.size()));
  }
  TwTensor made{const_cast<void*>(data), device, dtype, static_cast<int>(shape.size()), {}, {}};
  std::copy(shape.begin(), shape.end(), made.shape);
  std::uint64_t stride = 1;  // unsigned, as the sizes are not checked until the launch
  for (int axis = made.rank - 1; axis >= 0; --axis) {
    made.strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(made.shape[axis]);
  }
  return made;
}

// One call's tensors and scalars, by slot. It allocates nothing.
class Arguments {
 public:
  Arguments() = default;
  // The first slots, in order: {q, k, v, out}.
  Arguments(std::initializer_list<TwTensor> tensors) {
    for (const TwTensor& each : tensors) set(tensor_count_, each);
  }

  Arguments& set(std::size_t slot, const TwTensor& tensor) {
    tensors_.at(slot) = tensor;
    tensor_count_ = std::max(tensor_count_, slot + 1);
    return *this;
  }
  Arguments& set(std::size_t slot, double scalar) {
    scalars_.at(slot) = scalar;
    return *this;
  }

  [[nodiscard]] TwArguments view() const {
    return {tensors_.data(), tensor_count_, scalars_.data(), scalars_.size()};
  }

 private:
  std::array<TwTensor, TW_ATTENTION_D_SINKS + 1> tensors_{};
  std::size_t tensor_count_ = 0;
  std::array<double, TW_ATTENTION_VARIANT_SCALARS + 64> scalars_{};
};

// Cheap to copy, and valid while its store lives.
class Plan {
 public:
  explicit Plan(const TwPlan* handle) : handle_(handle) {}

  [[nodiscard]] const TwPlan* handle() const { return handle_; }

  [[nodiscard]] TwAnswer answer() const {
    auto answer = sized<TwAnswer>();
    check(tw_plan_answer(handle_, &answer));
    return answer;
  }

  [[nodiscard]] std::size_t scratch_bytes(const Arguments& arguments) const {
    const TwArguments view = arguments.view();
    std::size_t bytes = 0;
    check(tw_plan_scratch_bytes(handle_, &view, &bytes));
    return bytes;
  }

  void launch(const Arguments& arguments, void* scratch, std::size_t scratch_bytes,
              void* stream) const {
    const TwArguments view = arguments.view();
    check(tw_plan_launch(handle_, &view, scratch, scratch_bytes, stream));
  }

 private:
  const TwPlan* handle_;
};

// Cheap to copy, and valid while its store lives.
class Family {
 public:
  explicit Family(TwFamily* handle) : handle_(handle) {}

  [[nodiscard]] TwFamily* handle() const { return handle_; }

  [[nodiscard]] Plan plan(const Arguments& arguments) const {
    const TwArguments view = arguments.view();
    const TwPlan* plan = nullptr;
    check(tw_family_plan(handle_, &view, &plan));
    return Plan(plan);
  }

  // `allocate(bytes)` returns the scratch, as a void*. What it throws reaches the caller.
  template <class Allocate>
  void launch(const Arguments& arguments, Allocate&& allocate, void* stream) const {
    struct Call {
      Allocate& allocate;
      std::exception_ptr thrown;
    } call{allocate, nullptr};
    const TwAllocate forward = [](void* user, std::size_t bytes) -> void* {
      Call& self = *static_cast<Call*>(user);
      try {
        return self.allocate(bytes);
      } catch (...) {
        self.thrown = std::current_exception();
        return nullptr;
      }
    };
    const TwArguments view = arguments.view();
    const TwStatus status = tw_family_launch(handle_, &view, forward, &call, stream);
    if (call.thrown) std::rethrow_exception(call.thrown);
    check(status);
  }

 private:
  TwFamily* handle_;
};

class Store {
 public:
  explicit Store(const TwStoreOptions& options = sized<TwStoreOptions>()) {
    TwStore* opened = nullptr;
    check(tw_store_open(&options, &opened));
    handle_.reset(opened);
  }
  explicit Store(const std::string& database, std::uint64_t flags = 0)
      : Store(options_for(database, flags)) {}

  [[nodiscard]] TwStore* handle() const { return handle_.get(); }

  [[nodiscard]] TwAnswer query(const std::string& problem, int device = 0) const {
    auto answer = sized<TwAnswer>();
    check(tw_query(handle(), device, problem.c_str(), &answer));
    return answer;
  }
  [[nodiscard]] TwAnswer query(const std::string& problem, const std::string& gpu) const {
    auto answer = sized<TwAnswer>();
    check(tw_query_gpu(handle(), gpu.c_str(), problem.c_str(), &answer));
    return answer;
  }

  [[nodiscard]] Plan plan(const std::string& problem, int device = 0) const {
    const TwPlan* plan = nullptr;
    check(tw_make_plan(handle(), device, problem.c_str(), &plan));
    return Plan(plan);
  }

  [[nodiscard]] Family family(const std::string& family, int device = 0) const {
    TwFamily* found = nullptr;
    check(tw_family(handle(), device, family.c_str(), &found));
    return Family(found);
  }

  void prepare_suite(const std::string& suite, int device = 0) const {
    check(tw_prepare_suite(handle(), device, suite.c_str()));
  }

  void tune(const std::string& workloads, int device = 0,
            const TwTuneOptions& options = sized<TwTuneOptions>()) const {
    check(tw_tune(handle(), device, workloads.c_str(), &options));
  }
  void tune_wanted(int device = 0, const TwTuneOptions& options = sized<TwTuneOptions>()) const {
    check(tw_tune(handle(), device, nullptr, &options));
  }

  void reload() const { check(tw_store_reload(handle())); }
  void save_wanted() const { check(tw_store_save_wanted(handle())); }

  [[nodiscard]] TwCounters counters() const {
    auto counters = sized<TwCounters>();
    check(tw_store_counters(handle(), &counters));
    return counters;
  }

 private:
  static TwStoreOptions options_for(const std::string& database, std::uint64_t flags) {
    auto options = sized<TwStoreOptions>();
    options.database = database.c_str();
    options.flags = flags;
    return options;
  }

  struct Close {
    void operator()(TwStore* store) const { tw_store_close(store); }
  };
  std::unique_ptr<TwStore, Close> handle_;
};

}  // namespace tw
