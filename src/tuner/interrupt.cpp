#include "tuner/interrupt.h"

#include <atomic>
#include <csignal>

namespace tilewright::tuner {
namespace {

std::atomic<bool> is_interrupted = false;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { is_interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

void throw_if_interrupted() {
  if (is_interrupted) throw Interrupted();
}

bool wait_for_message(const Channel& channel, std::chrono::milliseconds limit) {
  // Polls are counted, not timed, so a stopped and resumed tuner does not see a hang.
  for (auto waited = limit.zero(); waited < limit; waited += kPollInterval) {
    throw_if_interrupted();
    if (channel.wait(kPollInterval)) return true;
  }
  return false;
}

}  // namespace tilewright::tuner
