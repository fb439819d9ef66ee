#pragma once

#include <array>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/config.h"
#include "core/gpu.h"
#include "core/names.h"
#include "core/statistics.h"
#include "core/workload.h"

namespace tilewright {

enum class Status : std::uint8_t { ok, wrong, compile_failed, launch_failed, crashed, timed_out };
constexpr std::array<std::string_view, 6> names_of(Status) {
  return {"ok", "wrong", "compile_failed", "launch_failed", "crashed", "timed_out"};
}

// Times taken in different ways are never ranked together.
enum class Timing : std::uint8_t {
  device,  // the kernels alone, each call after an ordinary kernel
  host,    // wall clock around one call and a sync, as in the published records
};
constexpr std::array<std::string_view, 2> names_of(Timing) { return {"device", "host"}; }

// The versions whose change makes a record stale. Empty means unknown.
struct Toolchain {
  std::string nvrtc;
  std::string driver;

  bool operator==(const Toolchain&) const = default;
};

struct Environment {
  Toolchain toolchain;
  std::string torch;     // "2.11.0+cu130"
  std::string cuda;      // what PyTorch was built with: "13.0"
  std::string platform;  // "Linux-6.12.53-x86_64"

  bool operator==(const Environment&) const = default;
};

// An output beside its reference.
struct Accuracy {
  double rtol = 0;
  double atol = 0;
  // Exported in this order: absmax, mae, mse, or absmax_q, absmax_k, ... They may be NaN.
  std::vector<std::pair<std::string, double>> errors;
  std::string reference;  // "sdpa_math_fp32"

  bool operator==(const Accuracy&) const = default;
};

struct BaselineTime {
  std::string name;
  double median_ms = 0;

  bool operator==(const BaselineTime&) const = default;
};

// The race that ends a tuning. Each of its records carries it, so a winner stands alone.
struct Final {
  std::string id;
  std::int64_t finished_us = 0;  // since 1970; the newest final names the winner
  std::optional<BaselineTime> fastest_baseline{};
  std::optional<double> before_ms{};  // of the config that was served until this tuning

  bool operator==(const Final&) const = default;
};

// One config, or one of PyTorch's kernels, tried on one problem on one GPU.
struct Record {
  std::string timestamp;  // see utc_timestamp()
  std::string run;        // see new_run_id()
  Workload workload;
  Gpu gpu;
  Environment environment;

  Config config;  // empty for a baseline
  std::string template_hash;
  std::string baseline;  // "cudnn"; empty for a config

  Status status = Status::ok;
  std::string message;  // why it failed

  Timing timing = Timing::device;
  std::vector<double> samples_ms;  // in run order; at least one if the status is ok
  int warmup = 0;
  std::vector<std::string> warnings;  // what may have disturbed the timing: "throttled"
  std::optional<Accuracy> accuracy;
  std::optional<double> compile_ms;
  std::optional<std::int64_t> peak_bytes;

  // Set by Store::add_final.
  std::optional<Final> final;
  bool won = false;

  [[nodiscard]] bool is_baseline() const { return !baseline.empty(); }
  [[nodiscard]] bool can_win() const {
    return !is_baseline() && status == Status::ok && timing == Timing::device;
  }

  // These need at least one sample.
  [[nodiscard]] Spread spread() const { return spread_of(samples_ms); }
  [[nodiscard]] double median_ms() const { return median(samples_ms); }

  // The baseline that ran faster in this record's final, if one did.
  [[nodiscard]] std::optional<BaselineTime> faster_baseline() const;

  bool operator==(const Record&) const = default;
};

// "2025-11-10T22:11:46Z"
std::string utc_timestamp(std::time_t time = std::time(nullptr));

// 32 random hex digits, for the records of one invocation to share.
std::string new_run_id();

// The precision class that a problem asks for.
std::string_view precision_of(const Problem& problem);

}  // namespace tilewright
