#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "core/record.h"
#include "formats/suite.h"
#include "ops/registry.h"

// Made-up records, on made-up GPUs.
namespace tilewright::fixture {

inline Gpu hopper() { return {"Test Hopper SXM", 90, 132, shared_bytes_of_arch(90)}; }
inline Gpu ada() { return {"Test Ada", 89, 58, shared_bytes_of_arch(89)}; }
inline Toolchain toolchain() { return {"13.0", "13.1"}; }

inline Problem attention(std::int64_t seq_len, Values more = {}) {
  more.merge(Values{
      {"batch", 1}, {"seq_len", seq_len}, {"heads", 24}, {"head_dim", 128}, {"dtype", "bf16"}});
  return find_op("attention").parse(more);
}

inline Problem rotary(std::int64_t seq_len) {
  return find_op("rotary").parse({{"batch", 1},
                                  {"seq_len", seq_len},
                                  {"heads", 8},
                                  {"head_dim", 64},
                                  {"rotary_dim", 32},
                                  {"dtype", "bf16"}});
}

// Different for each `number`. It changes one default at most, so no space is enumerated.
inline Config legal_config(const Problem& problem, const Gpu& gpu, std::size_t number) {
  const Op& op = find_op(problem.op);
  for (const Template& each : op.templates()) {
    for (const Space::Axis& axis : each.space.axes()) {
      const bool repeats_defaults = &axis != &each.space.axes().front();
      for (const std::int64_t value : std::span(axis.values).subspan(repeats_defaults ? 1 : 0)) {
        const auto config = op.adapt({each.name, {{axis.name, value}}}, problem, gpu);
        if (config && number-- == 0) return *config;
      }
    }
  }
  throw Error(ErrorKind::usage, "too few configs near the defaults of {}", problem.key());
}

// A fresh, correct record of legal_config(problem, gpu, config).
inline Record record(const Problem& problem, double median_ms = 1, std::size_t config = 0,
                     const Gpu& gpu = hopper()) {
  const Op& op = find_op(problem.op);
  Record made;
  made.timestamp = "2025-11-10T22:11:46Z";
  made.run = std::string(32, 'a');
  made.workload = workload_of(problem);
  made.gpu = gpu;
  made.environment = {toolchain(), "2.11.0+cu130", "13.0", "Linux-x86_64"};
  made.config = legal_config(problem, gpu, config);
  made.template_hash = op.find_template(made.config.template_name)->hash;
  made.samples_ms = {median_ms * 1.01, median_ms, median_ms * 0.99};
  made.warmup = 2;
  made.accuracy = {
      0.02, 0.02, {{"absmax", 0.0625}, {"mae", 0.0}, {"mse", 2.8e-06}}, "sdpa_math_fp32"};
  made.compile_ms = 900;
  made.peak_bytes = 1 << 20;
  return made;
}

inline Record as_baseline(Record record, std::string name) {
  record.config = {};
  record.template_hash.clear();
  record.baseline = std::move(name);
  return record;
}

inline Record as_winner(Record record, std::int64_t finished_us = 1) {
  record.final = Final{fmt::format("final-{}", finished_us), finished_us};
  record.won = true;
  return record;
}

// That many seconds after the usual timestamp.
inline Record later(Record record, std::int64_t seconds) {
  record.timestamp = utc_timestamp(1'762'812'706 + seconds);
  return record;
}

inline Record as_failure(Record record, Status status = Status::wrong) {
  record.status = status;
  record.samples_ms.clear();
  record.warmup = 0;
  return record;
}

// From a clock that is far ahead.
inline Record as_future(Record record) {
  record.timestamp = "2200-01-01T00:00:00Z";
  if (record.final) record.final->finished_us = 7'258'118'400'000'000;
  return record;
}

// Another program's row, as Python writes it, with a key that the format does not have.
inline std::string foreign_row(double p50 = 0.5, std::string_view impl = "peer",
                               std::string_view gpu = "Test Ada") {
  return fmt::format(
      R"({{"ts": "2025-10-23T16:39:58Z", "run": "f65c", "impl": "{}", "tags": {{}}, )"
      R"("wl": {{"name": "w", "batch": 1, "seq_len": 1152, "heads": 24, "head_dim": 128, )"
      R"("dtype": "bfloat16", "device": "cuda", "seed": 0}}, "env": {{"gpu": "{}", "sm": ""}}, )"
      R"("lat_ms": {{"p50": {}}}, "ok": true, "absmax": NaN, "corr": {{"mae": 0.0, "n": 0}}, )"
      R"("err": null, "note": "Zo\u00eb\n"}})",
      impl, gpu, p50);
}

}  // namespace tilewright::fixture
