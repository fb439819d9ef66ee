#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "formats/suite.h"
#include "ops/registry.h"
#include "support/scratch_folder.h"
#include "tuner/tuner.h"
#include "tuner/worker_device.h"

namespace tilewright::tuner {

inline Workload rotary_workload(std::int64_t seq_len) {
  return workload_of(find_op("rotary").parse({{"batch", 1},
                                              {"seq_len", seq_len},
                                              {"heads", 8},
                                              {"head_dim", 128},
                                              {"rotary_dim", 64},
                                              {"dtype", "bf16"}}));
}

// Keeps the requests that pass through it.
class SpyDevice final : public Device {
 public:
  SpyDevice(Device& device, std::vector<Request>& requests)
      : device_(&device), requests_(&requests) {}

  [[nodiscard]] const DeviceInfo& info() const override { return device_->info(); }
  void wake() override { device_->wake(); }
  Reply measure(const Request& request) override {
    requests_->push_back(request);
    return device_->measure(request);
  }

 private:
  Device* device_;
  std::vector<Request>* requests_;
};

// The real tuner, store and ops around scripted-worker, with a compiler that only pretends.
class ScriptedRig : public testing::Test {
 protected:
  std::vector<Result> tune_all(const std::vector<Workload>& workloads) {
    requests.clear();
    std::filesystem::remove(folder / "pids");
    script["pid_file"] = folder / "pids";
    WorkerDevice worker(info, sibling_program("scripted-worker"), {script.dump()}, limits);
    SpyDevice device(worker, requests);
    CompilePool pool(compiler, 2);
    Trials trials(device, pool);
    Store written(database, Store::Access::write);
    Progress silent;
    return tune(workloads, options, trials, written, nullptr, silent);
  }
  Result tune_one() { return tune_all({workload}).front(); }

  [[nodiscard]] Store store() const { return {database, Store::Access::read}; }

  [[nodiscard]] std::optional<Status> stored_status(const Config& config) const {
    for (const Record& record : store().fresh_records(workload, info.gpu, info.toolchain)) {
      if (record.config == config) return record.status;
    }
    return std::nullopt;
  }

  // Of the last run.
  [[nodiscard]] std::vector<pid_t> worker_pids() const {
    std::ifstream file(folder / "pids");
    return {std::istream_iterator<pid_t>(file), {}};
  }

  // In the last run, in order.
  [[nodiscard]] std::vector<Config> screened() const {
    std::vector<Config> found;
    for (const Request& request : requests) {
      if (request.contenders.size() == 1 && !request.method.checks_error_bound) {
        found.push_back(request.contenders.front().config);
      }
    }
    return found;
  }

  ScratchFolder scratch;
  std::filesystem::path folder = scratch.path();
  std::filesystem::path database = folder / "tuning.db";
  DeviceInfo info{.gpu = {"Scripted GPU", 89, 58, shared_bytes_of_arch(89)},
                  .toolchain = {"13.0", "580"},
                  .memory_bytes = std::size_t{80} << 30};
  Workload workload = rotary_workload(2048);
  std::vector<Config> configs = candidates(workload.problem, info.gpu, "");
  nlohmann::json script = nlohmann::json::object();
  TimeLimits limits;
  Options options;
  CompilePool::Compiler compiler = [](const cuda::KernelSource& source) {
    return cuda::Compiled{.cubin = source.text, .log = "", .milliseconds = 7};
  };
  std::vector<Request> requests;
};

}  // namespace tilewright::tuner
