#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/suite.h"
#include "runtime/cores.h"
#include "tuner/monitored_device.h"
#include "tuner/trials.h"
#include "tuner/worker_device.h"

// What the commands that use a GPU have in common.
namespace tilewright::cli {

struct RigOptions {
  int jobs = usable_cores();        // how many compilers run at once
  bool has_waiting_caller = false;  // see MonitoredDevice
};

// A real GPU with its worker and compilers. Nothing starts until it is needed.
class Rig {
 public:
  // Throws ErrorKind::unavailable if there is no such GPU. It uses the sibling's compilers, so
  // that a machine's cards compile each kernel once between them.
  explicit Rig(int ordinal, const RigOptions& options = {}, const Rig* sibling = nullptr);
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  tuner::Trials& trials() { return trials_; }

 private:
  struct Compilers;

  tuner::WorkerDevice worker_;
  tuner::MonitoredDevice device_;
  std::shared_ptr<Compilers> compilers_;
  tuner::Trials trials_;
};

struct NamedSuite {
  std::string name;
  Suite suite;
};

// `SUITE...` or `OP key=value...`
std::vector<NamedSuite> read_suites(const std::vector<std::string>& words);
// Asks for that class wherever the op has classes. An empty name changes nothing.
void set_precision(std::vector<NamedSuite>& suites, const std::string& precision);
std::vector<Workload> workloads_of(const std::vector<NamedSuite>& suites);

// "hopper rows=128: wrong: why", on one line.
std::string describe_failure(const Record& record);

// Logs what may have disturbed the record's timing.
void warn_of_disturbance(const Record& record);

}  // namespace tilewright::cli
