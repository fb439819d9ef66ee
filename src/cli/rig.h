#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "formats/suite.h"
#include "tuner/monitored_device.h"
#include "tuner/trials.h"
#include "tuner/worker_device.h"

// What the commands that use a GPU have in common.
namespace tilewright::cli {

// A real GPU with its worker and compilers. Nothing starts until it is needed.
class Rig {
 public:
  // Throws ErrorKind::unavailable if there is no such GPU.
  explicit Rig(int ordinal);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  tuner::Trials& trials() { return trials_; }

 private:
  std::stop_source stop_compiles_;
  tuner::WorkerDevice worker_;
  tuner::MonitoredDevice device_;
  CompilePool pool_;
  tuner::Trials trials_;
};

struct NamedSuite {
  std::string name;
  Suite suite;
};

// `SUITE...` or `OP key=value...`
std::vector<NamedSuite> read_suites(const std::vector<std::string>& words);
std::vector<Workload> workloads_of(const std::vector<NamedSuite>& suites);

// "hopper rows=128: wrong: why", on one line.
std::string describe_failure(const Record& record);

// Logs what may have disturbed the record's timing.
void warn_of_disturbance(const Record& record);

}  // namespace tilewright::cli
