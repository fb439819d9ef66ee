// The C functions. Each checks its pointers, calls the library, and lets no exception out.

#include <tilewright/tilewright.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <new>

#include "api/call.h"
#include "api/tune.h"
#include "ops/attention/user_variant.h"
#include "ops/manifest/inference.h"
#include "ops/registry.h"
#include "runtime/problem_text.h"
#include "runtime/runtime.h"

namespace {

using tilewright::Arguments;
using tilewright::ChosenPlan;
using tilewright::Error;
using tilewright::ErrorKind;
using tilewright::Family;
using tilewright::Origin;
using tilewright::Runtime;
using tilewright::api::read_call;

// Fixed, so that reporting a lack of memory needs none. NVRTC's longest logs are cut.
thread_local std::array<char, 4096> last_error;

TwStatus fail(TwStatus status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

TwStatus status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage:
      return TW_ERROR_USAGE;
    case ErrorKind::unsupported:
      return TW_ERROR_UNSUPPORTED;
    case ErrorKind::unavailable:
      return TW_ERROR_UNAVAILABLE;
    case ErrorKind::compile:
      return TW_ERROR_COMPILE;
    case ErrorKind::device:
      return TW_ERROR_DEVICE;
    case ErrorKind::out_of_memory:
      return TW_ERROR_OUT_OF_MEMORY;
    case ErrorKind::storage:
      return TW_ERROR_STORAGE;
  }
  return TW_ERROR_INTERNAL;
}

template <class Body>
TwStatus guarded(Body body) {
  try {
    body();
    return TW_OK;
  } catch (const Error& error) {
    return fail(status_of(error.kind()), error.what());
  } catch (const tilewright::api::TuningFailed& error) {
    return fail(TW_ERROR_TUNING, error.what());
  } catch (const std::bad_alloc&) {
    return fail(TW_ERROR_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return fail(TW_ERROR_INTERNAL, error.what());
  } catch (...) {
    return fail(TW_ERROR_INTERNAL, "a callback threw an exception");
  }
}

template <class Pointee>
Pointee* required(Pointee* pointer, const char* name) {
  if (pointer == nullptr) throw Error(ErrorKind::usage, "{} is a null pointer", name);
  return pointer;
}

// The C API's handles are the runtime's objects under other names.
Runtime& runtime_of(TwStore* store) {
  return *reinterpret_cast<Runtime*>(required(store, "store"));
}
Family& family_of(TwFamily* family) {
  return *reinterpret_cast<Family*>(required(family, "family"));
}
const ChosenPlan& plan_of(const TwPlan* plan) {
  return *reinterpret_cast<const ChosenPlan*>(required(plan, "plan"));
}
const TwPlan* handle_of(const ChosenPlan& plan) { return reinterpret_cast<const TwPlan*>(&plan); }

static_assert(static_cast<int>(Origin::exact) == TW_ORIGIN_EXACT &&
              static_cast<int>(Origin::nearest) == TW_ORIGIN_NEAREST &&
              static_cast<int>(Origin::other_gpu) == TW_ORIGIN_OTHER_GPU &&
              static_cast<int>(Origin::default_config) == TW_ORIGIN_DEFAULT);

TwAnswer view_of(const tilewright::KeptAnswer& answer) {
  return {.size = sizeof(TwAnswer),
          .origin = static_cast<std::int32_t>(answer.origin),
          .stale = (answer.is_template_stale ? unsigned{TW_STALE_TEMPLATE} : 0) |
                   (answer.is_nvrtc_stale ? unsigned{TW_STALE_NVRTC} : 0) |
                   (answer.is_driver_stale ? unsigned{TW_STALE_DRIVER} : 0),
          .template_name = answer.template_name.c_str(),
          .config = answer.config.c_str(),
          .precision = answer.precision.c_str(),
          .from_problem = answer.from_problem.c_str(),
          .from_gpu = answer.from_gpu.c_str(),
          .lat_ms = answer.lat_ms,
          .faster_baseline = answer.faster_baseline.c_str()};
}

// Every struct is still at its first size. One that grows must go on taking that size.
template <class Struct>
Struct& sized(Struct* given, const char* name) {
  if (required(given, name)->size < sizeof(Struct)) {
    throw Error(ErrorKind::usage, "{}->size must be set to its struct's size, {}, but is {}", name,
                sizeof(Struct), given->size);
  }
  return *given;
}

// A newer program's struct is welcome while it asks for nothing new.
template <class Options>
Options options_or_defaults(const Options* given) {
  if (given == nullptr) return {};
  const Options& known = sized(given, "options");
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + sizeof(Options), bytes + known.size, [](char byte) { return byte; })) {
    throw Error(ErrorKind::unsupported, "options has a field that API version {} lacks",
                TW_API_VERSION);
  }
  return known;
}

// The caller's size stays, and with it whatever a newer header has after our fields.
template <class Struct>
void fill(Struct& result, const Struct& value) {
  const std::size_t size = result.size;
  result = value;
  result.size = size;
}

}  // namespace

int tw_api_version(void) { return TW_API_VERSION; }

const char* tw_version(void) { return TILEWRIGHT_VERSION; }

const char* tw_last_error(void) { return last_error.data(); }

TwStatus tw_store_open(const TwStoreOptions* options, TwStore** store) {
  return guarded([&] {
    *required(store, "store") = nullptr;
    const TwStoreOptions chosen = options_or_defaults(options);
    constexpr std::uint64_t kKnownFlags = TW_NO_SHIPPED | TW_NO_WANTED | TW_CHECK_POINTERS;
    if ((chosen.flags & ~kKnownFlags) != 0) {
      throw Error(ErrorKind::unsupported, "unknown flags {:#x}", chosen.flags & ~kKnownFlags);
    }
    *store = reinterpret_cast<TwStore*>(
        new Runtime({.database = chosen.database != nullptr ? chosen.database : "",
                     .cubin_folder = chosen.cubin_folder != nullptr ? chosen.cubin_folder : "",
                     .uses_shipped = (chosen.flags & TW_NO_SHIPPED) == 0,
                     .notes_wanted = (chosen.flags & TW_NO_WANTED) == 0,
                     .checks_pointers = (chosen.flags & TW_CHECK_POINTERS) != 0}));
  });
}

void tw_store_close(TwStore* store) {
  auto* const runtime = reinterpret_cast<Runtime*>(store);
  if (runtime != nullptr) runtime->save_wanted_or_warn();
  delete runtime;
}

TwStatus tw_store_reload(TwStore* store) {
  return guarded([&] { runtime_of(store).reload(); });
}

TwStatus tw_store_save_wanted(TwStore* store) {
  return guarded([&] { runtime_of(store).shared().wanted.save(); });
}

TwStatus tw_store_visit_wanted(TwStore* store, TwVisitProblem visit, void* user) {
  return guarded([&] {
    required(visit, "visit");
    for (const auto& note : runtime_of(store).shared().wanted.all()) {
      visit(user, note.device, note.problem.key().c_str());
    }
  });
}

TwStatus tw_store_counters(TwStore* store, TwCounters* counters) {
  return guarded([&] {
    const tilewright::SharedState& shared = runtime_of(store).shared();
    fill(sized(counters, "counters"), {.size = sizeof(TwCounters),
                                       .compiles = shared.kernels.compiles,
                                       .kernels = shared.kernels.loads,
                                       .plans = shared.plans,
                                       .wanted = shared.wanted.all().size()});
  });
}

TwStatus tw_query(TwStore* store, int device, const char* problem, TwAnswer* answer) {
  return guarded([&] {
    TwAnswer& result = sized(answer, "answer");
    fill(result,
         view_of(runtime_of(store).query({.device = device}, required(problem, "problem"))));
  });
}

TwStatus tw_query_gpu(TwStore* store, const char* gpu, const char* problem, TwAnswer* answer) {
  return guarded([&] {
    if (*required(gpu, "gpu") == '\0') throw Error(ErrorKind::usage, "gpu is an empty name");
    TwAnswer& result = sized(answer, "answer");
    fill(result, view_of(runtime_of(store).query({.name = gpu}, required(problem, "problem"))));
  });
}

TwStatus tw_check(const char* problem, const double* scalars, size_t scalar_count) {
  return guarded([&] {
    const tilewright::Problem parsed = tilewright::parse_problem(required(problem, "problem"));
    const TwArguments given{nullptr, 0, scalars, scalar_count};
    tilewright::find_op(parsed.op).check_scalars(parsed,
                                                 read_call({"", {}, TW_HOST, false}, &given));
  });
}

TwStatus tw_add_variant(const char* source, const char** name) {
  return guarded([&] {
    *required(name, "name") = nullptr;
    *name = tilewright::attention::add_variant(required(source, "source")).name.c_str();
  });
}

TwStatus tw_add_op(const char* name_or_path, const char** description) {
  return guarded([&] {
    using tilewright::manifest::description_of, tilewright::manifest::find_or_read;
    *required(description, "description") = nullptr;
    *description = description_of(find_or_read(required(name_or_path, "name_or_path"))).c_str();
  });
}

TwStatus tw_infer_call(const char* op, TwTensor* tensors, size_t tensor_count, TwVisitProblem visit,
                       void* user) {
  return guarded([&] {
    const tilewright::Problem family =
        tilewright::api::infer_call(required(op, "op"), tensors, tensor_count);
    required(visit, "visit")(user, tensors->device, family.key().c_str());
  });
}

TwStatus tw_make_plan(TwStore* store, int device, const char* problem, const TwPlan** plan) {
  return guarded([&] {
    *required(plan, "plan") = nullptr;
    Runtime& runtime = runtime_of(store);
    *plan =
        handle_of(runtime.plan(device, tilewright::parse_problem(required(problem, "problem"))));
  });
}

TwStatus tw_prepare_suite(TwStore* store, int device, const char* suite) {
  return guarded([&] { runtime_of(store).prepare_suite(device, required(suite, "suite")); });
}

TwStatus tw_plan_answer(const TwPlan* plan, TwAnswer* answer) {
  return guarded([&] { fill(sized(answer, "answer"), view_of(plan_of(plan).answer)); });
}

TwStatus tw_plan_scratch_bytes(const TwPlan* plan, const TwArguments* arguments, size_t* bytes) {
  return guarded([&] {
    const Arguments call = read_call(plan_of(plan).signature, arguments);
    *required(bytes, "bytes") = plan_of(plan).kernel.scratch_bytes(call);
  });
}

TwStatus tw_plan_launch(const TwPlan* plan, const TwArguments* arguments, void* scratch,
                        size_t scratch_bytes, void* stream) {
  return guarded([&] {
    const ChosenPlan& chosen = plan_of(plan);
    chosen.launch(read_call(chosen.signature, arguments), {scratch, scratch_bytes},
                  static_cast<CUstream>(stream));
  });
}

TwStatus tw_family(TwStore* store, int device, const char* family, TwFamily** handle) {
  return guarded([&] {
    *required(handle, "handle") = nullptr;
    const tilewright::Problem parsed = tilewright::parse_family(required(family, "family"));
    *handle = reinterpret_cast<TwFamily*>(&runtime_of(store).family(device, parsed));
  });
}

TwStatus tw_family_problem(TwFamily* family, const TwArguments* arguments, TwVisitProblem visit,
                           void* user) {
  return guarded([&] {
    const Family& owner = family_of(family);
    const tilewright::Problem problem = owner.problem_of(read_call(owner.signature(), arguments));
    required(visit, "visit")(user, owner.signature().device, problem.key().c_str());
  });
}

TwStatus tw_family_plan(TwFamily* family, const TwArguments* arguments, const TwPlan** plan) {
  return guarded([&] {
    *required(plan, "plan") = nullptr;
    Family& owner = family_of(family);
    *plan = handle_of(owner.plan(read_call(owner.signature(), arguments)));
  });
}

TwStatus tw_family_launch(TwFamily* family, const TwArguments* arguments, TwAllocate allocate,
                          void* user, void* stream) {
  return guarded([&] {
    Family& owner = family_of(family);
    const Arguments call = read_call(owner.signature(), arguments);
    const ChosenPlan& plan = owner.plan(call);
    if (allocate == nullptr && plan.kernel.scratch_bytes(call) > 0) required(allocate, "allocate");
    plan.launch(call, {allocate, user}, static_cast<CUstream>(stream));
  });
}

TwStatus tw_tune(TwStore* store, int device, const char* workloads, const TwTuneOptions* options) {
  return guarded([&] {
    tilewright::api::tune(runtime_of(store), device, workloads, options_or_defaults(options));
  });
}
