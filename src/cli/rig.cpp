#include "cli/rig.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <stop_token>

#include "cli/commands.h"
#include "core/log.h"
#include "cuda/driver.h"
#include "cuda/partition.h"
#include "ops/registry.h"
#include "runtime/machine.h"
#include "tuner/compiler_process.h"

namespace tilewright::cli {
namespace {

tuner::DeviceInfo describe(int ordinal) {
  try {
    cuda::driver();
  } catch (const Error& error) {
    throw Error(ErrorKind::unavailable,
                "timing needs an NVIDIA GPU, and `tilewright doctor` checks for one: {}",
                error.what());
  }
  const int count = cuda::device_count();
  if (ordinal >= count) {
    throw Error(ErrorKind::usage, "there is no device {}; use 0 to {}", ordinal, count - 1);
  }
  const Gpu gpu = cuda::describe_partition(ordinal);
  require_supported(gpu);
  // This throws without NVRTC, where loaded_toolchain() would leave a blank.
  cuda::require_driver_for(1000 * std::stoi(cuda::nvrtc_version()), "NVRTC");
  return {gpu, loaded_toolchain(), cuda::device_memory_bytes(ordinal)};
}

}  // namespace

struct Rig::Compilers {
  explicit Compilers(int jobs)
      : pool(tuner::CompilerProcess({.program = tuner::sibling_program("tilewright-compiler"),
                                     .stop = stop.get_token()}),
             jobs) {}
  ~Compilers() { stop.request_stop(); }

  std::stop_source stop;
  CompilePool pool;
};

Rig::Rig(int ordinal, const RigOptions& options, const Rig* sibling)
    : worker_(describe(ordinal), tuner::worker_program(), {std::to_string(ordinal)}),
      device_(worker_, tuner::nvml_probe(ordinal), options.has_waiting_caller),
      compilers_(sibling == nullptr ? std::make_shared<Compilers>(options.jobs)
                                    : sibling->compilers_),
      trials_(device_, compilers_->pool) {
  tuner::catch_interrupts();
}

std::vector<NamedSuite> read_suites(const std::vector<std::string>& words) {
  // A problem's words hold keys; and a suite may share its name with an op.
  const bool is_one_problem =
      std::ranges::any_of(std::span(words).subspan(1),
                          [](const std::string& word) { return word.find('=') != word.npos; });
  if (is_one_problem) return {{words.front(), read_workloads(words)}};
  std::vector<NamedSuite> suites;
  suites.reserve(words.size());
  for (const std::string& word : words) suites.push_back({word, read_workloads({word})});
  return suites;
}

void set_precision(std::vector<NamedSuite>& suites, const std::string& precision) {
  if (precision.empty()) return;
  bool is_used = false;
  for (NamedSuite& each : suites) {
    for (Workload& workload : each.suite.workloads) {
      const Op& op = find_op(workload.problem.op);
      if (std::ranges::count(op.keys().all(), "precision", &Key::name) == 0) continue;
      workload.problem.values["precision"] = precision;
      workload.problem = op.parse(workload.problem.values);
      is_used = true;
    }
  }
  if (!is_used) throw Error(ErrorKind::usage, "--precision needs a workload whose op has classes");
}

std::vector<Workload> workloads_of(const std::vector<NamedSuite>& suites) {
  std::vector<Workload> workloads;
  for (const auto& [name, suite] : suites) {
    workloads.insert(workloads.end(), suite.workloads.begin(), suite.workloads.end());
  }
  return workloads;
}

std::string describe_failure(const Record& record) {
  return fmt::format("{}: {}: {}", record.is_baseline() ? record.baseline : record.config.key(),
                     name_of(record.status), record.message.substr(0, record.message.find('\n')));
}

void warn_of_disturbance(const Record& record) {
  if (record.samples_ms.empty()) return;
  std::vector<std::string> warnings = record.warnings;
  if (record.spread().is_noisy()) warnings.emplace_back("noisy");
  if (warnings.empty()) return;
  logger().warn("{}: its times may be off, as the GPU was {}", record.workload.name,
                fmt::to_string(fmt::join(warnings, " and ")));
}

}  // namespace tilewright::cli
