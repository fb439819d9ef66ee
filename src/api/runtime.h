#pragma once

#include <tilewright/tilewright.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "api/family.h"

namespace tilewright::api {

// A GPU by its name, or by its ordinal if the name is empty.
struct GpuChoice {
  int device = 0;
  std::string_view name{};
};

// All that a program holds through one TwStore. It touches neither the database nor the driver
// until it is asked something, so a process may still fork after opening it. Thread-safe.
class Runtime {
 public:
  explicit Runtime(const TwStoreOptions& options);

  [[nodiscard]] const std::filesystem::path& database() const { return database_; }
  [[nodiscard]] Commons& commons() { return commons_; }

  const TwAnswer& query(GpuChoice gpu, std::string_view problem);
  TwFamily& family(int device, const Problem& family);
  const TwPlan& plan(int device, const Problem& problem);
  void prepare_suite(int device, const std::string& name_or_path);

  void reload();
  void save_wanted_or_warn();

 private:
  // These need the mutex.
  const std::shared_ptr<const Winners>& winners();
  const Gpu& gpu_of(int device);

  const TwAnswer& look_up(GpuChoice gpu, std::string_view text);

  std::filesystem::path database_;
  // Names this store's present winners in each thread's cache of queries. No other has it.
  alignas(64) std::atomic<std::uint64_t> generation_;
  alignas(64) Commons commons_;

  std::mutex mutex_;
  std::shared_ptr<const Winners> winners_;
  std::map<int, Gpu> gpus_;
  std::map<std::pair<int, std::string>, std::unique_ptr<TwFamily>> families_;
};

}  // namespace tilewright::api

struct TwStore : tilewright::api::Runtime {
  using Runtime::Runtime;
};
