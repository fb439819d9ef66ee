// The C functions. Each checks its pointers, calls the library, and lets no exception out.

#include <tilewright/tilewright.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <new>

#include "api/runtime.h"
#include "api/tune.h"
#include "ops/registry.h"
#include "runtime/problem_text.h"

namespace {

using tilewright::Arguments;
using tilewright::Error;
using tilewright::ErrorKind;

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
    *store = new TwStore(chosen);
  });
}

void tw_store_close(TwStore* store) {
  if (store != nullptr) store->save_wanted_or_warn();
  delete store;
}

TwStatus tw_store_reload(TwStore* store) {
  return guarded([&] { required(store, "store")->reload(); });
}

TwStatus tw_store_save_wanted(TwStore* store) {
  return guarded([&] { required(store, "store")->commons().wanted.save(); });
}

TwStatus tw_store_visit_wanted(TwStore* store, TwVisitProblem visit, void* user) {
  return guarded([&] {
    required(visit, "visit");
    for (const auto& note : required(store, "store")->commons().wanted.all()) {
      visit(user, note.device, note.problem.key().c_str());
    }
  });
}

TwStatus tw_store_counters(TwStore* store, TwCounters* counters) {
  return guarded([&] {
    const tilewright::api::Commons& commons = required(store, "store")->commons();
    fill(sized(counters, "counters"), {.size = sizeof(TwCounters),
                                       .compiles = commons.kernels.compiles,
                                       .kernels = commons.kernels.loads,
                                       .plans = commons.plans,
                                       .wanted = commons.wanted.all().size()});
  });
}

TwStatus tw_query(TwStore* store, int device, const char* problem, TwAnswer* answer) {
  return guarded([&] {
    TwAnswer& result = sized(answer, "answer");
    fill(result, required(store, "store")->query({.device = device}, required(problem, "problem")));
  });
}

TwStatus tw_query_gpu(TwStore* store, const char* gpu, const char* problem, TwAnswer* answer) {
  return guarded([&] {
    if (*required(gpu, "gpu") == '\0') throw Error(ErrorKind::usage, "gpu is an empty name");
    TwAnswer& result = sized(answer, "answer");
    fill(result, required(store, "store")->query({.name = gpu}, required(problem, "problem")));
  });
}

TwStatus tw_check(const char* problem, const double* scalars, size_t scalar_count) {
  return guarded([&] {
    const tilewright::Problem parsed = tilewright::parse_problem(required(problem, "problem"));
    const tilewright::api::CallReader calls(parsed, TW_HOST, false);
    tilewright::find_op(parsed.op).check_scalars(parsed,
                                                 calls.read({nullptr, 0, scalars, scalar_count}));
  });
}

TwStatus tw_make_plan(TwStore* store, int device, const char* problem, const TwPlan** plan) {
  return guarded([&] {
    *required(plan, "plan") = nullptr;
    *plan = &required(store, "store")
                 ->plan(device, tilewright::parse_problem(required(problem, "problem")));
  });
}

TwStatus tw_prepare_suite(TwStore* store, int device, const char* suite) {
  return guarded(
      [&] { required(store, "store")->prepare_suite(device, required(suite, "suite")); });
}

TwStatus tw_plan_answer(const TwPlan* plan, TwAnswer* answer) {
  return guarded([&] { fill(sized(answer, "answer"), required(plan, "plan")->answer); });
}

TwStatus tw_plan_scratch_bytes(const TwPlan* plan, const TwArguments* arguments, size_t* bytes) {
  return guarded([&] {
    const Arguments call = required(plan, "plan")->calls.read(*required(arguments, "arguments"));
    *required(bytes, "bytes") = plan->kernel.scratch_bytes(call);
  });
}

TwStatus tw_plan_launch(const TwPlan* plan, const TwArguments* arguments, void* scratch,
                        size_t scratch_bytes, void* stream) {
  return guarded([&] {
    const Arguments call = required(plan, "plan")->calls.read(*required(arguments, "arguments"));
    // With no scratch, the launch itself refuses a call that needs some.
    if (scratch != nullptr) {
      if (const std::size_t needed = plan->kernel.scratch_bytes(call); scratch_bytes < needed) {
        throw Error(ErrorKind::usage, "scratch must be {} bytes, not {}", needed, scratch_bytes);
      }
    }
    plan->launch(call, scratch, stream);
  });
}

TwStatus tw_family(TwStore* store, int device, const char* family, TwFamily** handle) {
  return guarded([&] {
    *required(handle, "handle") = nullptr;
    const auto parsed = tilewright::api::SizeReader::parse_family(required(family, "family"));
    *handle = &required(store, "store")->family(device, parsed);
  });
}

TwStatus tw_family_plan(TwFamily* family, const TwArguments* arguments, const TwPlan** plan) {
  return guarded([&] {
    *required(plan, "plan") = nullptr;
    required(family, "family");
    *plan = &family->plan(family->calls().read(*required(arguments, "arguments")));
  });
}

TwStatus tw_family_launch(TwFamily* family, const TwArguments* arguments, TwAllocate allocate,
                          void* user, void* stream) {
  return guarded([&] {
    required(family, "family");
    const Arguments call = family->calls().read(*required(arguments, "arguments"));
    const TwPlan& plan = family->plan(call);
    void* scratch = nullptr;
    if (const std::size_t bytes = plan.kernel.scratch_bytes(call); bytes > 0) {
      scratch = required(allocate, "allocate")(user, bytes);
      if (scratch == nullptr) {
        throw Error(ErrorKind::out_of_memory, "allocate found no {} bytes of scratch", bytes);
      }
    }
    plan.launch(call, scratch, stream);
  });
}

TwStatus tw_tune(TwStore* store, int device, const char* workloads, const TwTuneOptions* options) {
  return guarded([&] {
    tilewright::api::tune(*required(store, "store"), device, workloads,
                          options_or_defaults(options));
  });
}
