#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/rig.h"
#include "cuda/driver.h"
#include "ops/registry.h"
#include "runtime/machine.h"
#include "store/store.h"

namespace tilewright::cli {
namespace {

constexpr int kOldestArch = 80;

struct Finding {
  std::string subject;
  bool is_fine;
  std::string detail;
  std::string fix{};
};

class Examination {
 public:
  // `look` describes what is fine, and throws what is not.
  bool examine(const std::string& subject, const std::string& fix,
               const std::function<std::string()>& look) {
    try {
      findings_.push_back({subject, true, look()});
    } catch (const Error& error) {
      findings_.push_back({subject, false, error.what(), fix});
    }
    return findings_.back().is_fine;
  }

  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }

 private:
  std::vector<Finding> findings_;
};

// The path can be written, or created in the nearest folder that exists.
std::string require_writable(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::path existing = std::filesystem::absolute(path, ignored);
  while (!std::filesystem::exists(existing, ignored) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  if (access(existing.c_str(), W_OK) != 0) {
    throw Error(ErrorKind::storage, "{} cannot be written", existing.string());
  }
  return path.string();
}

std::string describe_gpu(int ordinal) {
  const Gpu gpu = cuda::describe_device(ordinal);
  if (gpu.arch < kOldestArch) {
    throw Error(ErrorKind::unsupported, "the {} is {}, too old", gpu.name, gpu.target());
  }
  return fmt::format("{}, {}, {} SMs, {:.0f} GB", gpu.name, gpu.target(), gpu.sm_count,
                     static_cast<double>(cuda::device_memory_bytes(ordinal)) / 1e9);
}

struct Sample {
  Workload workload;
  Config config;
};

// Each template's default, on the smallest shipped workload that it serves on this GPU.
std::vector<Sample> samples_for(const Gpu& gpu) {
  std::vector<Workload> workloads = workloads_of(read_suites(shipped_suite_names()));
  std::ranges::stable_sort(workloads, {}, [](const Workload& workload) {
    return find_op(workload.problem.op).work(workload.problem).bytes;
  });
  std::vector<Sample> samples;
  for (const Workload& workload : workloads) {
    for (const Config& config : find_op(workload.problem.op).legal_configs(workload.problem, gpu)) {
      const bool is_covered = std::ranges::any_of(samples, [&](const Sample& sample) {
        return sample.workload.problem.op == workload.problem.op &&
               sample.config.template_name == config.template_name;
      });
      if (!is_covered) samples.push_back({workload, config});
    }
  }
  return samples;
}

void examine_kernels(Examination& examination, int ordinal) {
  Rig rig(ordinal);
  tuner::Trials& trials = rig.trials();
  const std::vector<Sample> samples = samples_for(trials.info().gpu);
  for (const auto& [workload, config] : samples) trials.compile_ahead(workload.problem, config);

  const bool has_worker = examination.examine(
      "worker",
      "build with a PyTorch whose CUDA the driver supports; TILEWRIGHT_WORKER names another worker",
      [&] {
        trials.baselines(samples.at(0).workload);
        return fmt::format("PyTorch {}", trials.environment().torch);
      });
  if (!has_worker) return;
  for (const Sample& sample : samples) {
    examination.examine(
        sample.workload.problem.op + " " + sample.config.template_name,
        "use an NVRTC that knows this GPU and is no newer than the driver's major CUDA version",
        [&] {
          const Record record =
              trials.run(sample.workload, {&sample.config, 1}, {}, {.checks_error_bound = true})
                  .front();
          if (record.status != Status::ok) {
            throw Error(ErrorKind::device, "{}", describe_failure(record));
          }
          return fmt::format("matches the reference on {}", sample.workload.name);
        });
  }
}

std::vector<Finding> examine_machine(int ordinal, const std::filesystem::path& database) {
  Examination examination;
  examination.examine("database", "name another file with --db or TILEWRIGHT_DB", [&] {
    const Store opened(database, Store::Access::read);
    return require_writable(database);
  });
  examination.examine("cubin cache", "set XDG_CACHE_HOME to a folder that you can write",
                      [] { return require_writable(cuda::CubinCache().folder()); });
  const bool has_nvrtc = examination.examine(
      "NVRTC", "set TILEWRIGHT_NVRTC to a libnvrtc.so of CUDA 12.6 or later", cuda::nvrtc_version);
  const bool has_driver = examination.examine(
      "driver",
      "install NVIDIA's driver, or start the container with its GPUs; only timing needs it", [] {
        cuda::driver();
        return loaded_toolchain().driver;
      });
  const bool has_gpu =
      has_driver &&
      examination.examine("GPU",
                          "choose an Ampere or later card with --device or CUDA_VISIBLE_DEVICES",
                          [&] { return describe_gpu(ordinal); });
  if (has_nvrtc && has_gpu) examine_kernels(examination, ordinal);
  return examination.findings();
}

int run_doctor(int ordinal, const Shared& shared) {
  const std::vector<Finding> findings = examine_machine(ordinal, shared.database);
  const bool is_fine = std::ranges::all_of(findings, &Finding::is_fine);
  nlohmann::ordered_json checks = nlohmann::ordered_json::array();
  Table table({{"check"}, {"state"}, {"detail"}});
  for (const Finding& finding : findings) {
    checks.push_back(
        {{"check", finding.subject}, {"ok", finding.is_fine}, {"detail", finding.detail}});
    table.add_row({finding.subject, finding.is_fine ? "ok" : "failed", finding.detail});
    if (finding.is_fine) continue;
    checks.back()["fix"] = finding.fix;
    table.add_row({"", "fix", finding.fix});
  }
  if (shared.json) {
    print_json({{"ok", is_fine}, {"checks", checks}});
  } else {
    table.print();
  }
  return is_fine ? kDone : kFailed;
}

}  // namespace

void add_doctor_command(CommandLine& command_line) {
  const auto ordinal = std::make_shared<int>(0);
  command_line.add("doctor", "Check this machine's libraries, GPU and kernels, and name each fix")
      .option("--device", "N", *ordinal, "The GPU to check, from 0")
      .json_flag()
      .action([ordinal](const Shared& shared) { return run_doctor(*ordinal, shared); });
}

}  // namespace tilewright::cli
