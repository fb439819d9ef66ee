#pragma once

#include <chrono>
#include <exception>

#include "core/messages.h"

namespace tilewright::tuner {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// No Error, so that nothing which goes on after one workload's failure goes on after this.
struct Interrupted : std::exception {
  [[nodiscard]] const char* what() const noexcept override {
    return "interrupted; the finished records are stored, and the next run goes on from them";
  }
};

// From now on, the first SIGINT or SIGTERM makes the tuner's waits throw Interrupted. A second
// one ends the process at once.
void catch_interrupts();
void throw_if_interrupted();

// How often a long wait looks up.
inline constexpr std::chrono::milliseconds kPollInterval{50};

// Channel::wait(), which can be interrupted.
bool wait_for_message(const Channel& channel, std::chrono::milliseconds limit);

}  // namespace tilewright::tuner
