#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/messages.h"

namespace tilewright::tuner {

// A program that reaches its parent through Channel::to_parent(). It has a process group of its
// own, so Ctrl-C does not look like its crash, and it never outlives this object or this process.
class ChildProcess {
 public:
  // Throws ErrorKind::unavailable if the program cannot be run.
  ChildProcess(const std::filesystem::path& program, std::vector<std::string> arguments);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  [[nodiscard]] const Channel& channel() const { return *channel_; }

  // Kills it if it still runs, and says how it ended: "exited with status 1".
  std::string end();

 private:
  std::optional<Channel> channel_;
  pid_t pid_ = 0;
};

// The path of a program in the running program's folder.
std::filesystem::path sibling_program(const std::string& name);

}  // namespace tilewright::tuner
