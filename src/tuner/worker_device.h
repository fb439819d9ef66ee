#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tuner/child_process.h"
#include "tuner/device.h"

namespace tilewright::tuner {

// TILEWRIGHT_WORKER, else tilewright-worker beside the running program.
std::filesystem::path worker_program();

// How long the worker may be silent. Both grow with the size of the problem.
struct TimeLimits {
  std::chrono::milliseconds config{10'000};   // in one step of a config
  std::chrono::milliseconds worker{300'000};  // in its own code or PyTorch's, loading included
};

// A GPU behind a worker process, which starts when first needed and is replaced when it is lost.
class WorkerDevice final : public Device {
 public:
  WorkerDevice(DeviceInfo info, std::filesystem::path program, std::vector<std::string> arguments,
               TimeLimits limits = {});

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  void wake() override;
  Reply measure(const Request& request) override;

 private:
  struct Loss {
    int culprit;
    Outcome outcome;
  };

  void await_ready();
  std::variant<Reply, Loss> exchange(const Request& request);
  Message listen(std::chrono::milliseconds limit, Status& ending);
  void dismiss();

  DeviceInfo info_;
  std::filesystem::path program_;
  std::vector<std::string> arguments_;
  TimeLimits limits_;
  std::optional<ChildProcess> worker_;
  bool is_ready_ = false;
};

}  // namespace tilewright::tuner
