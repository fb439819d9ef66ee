#pragma once

#include <atomic>

#include "runtime/machine.h"
#include "service/answers.h"
#include "service/jobs.h"
#include "service/wishes.h"

namespace tilewright::service {

// What the routes and the cards share.
struct State {
  explicit State(const Settings& given)
      : settings(given),
        answers(given, local_gpus(), loaded_toolchain()),
        wishes(given),
        jobs(given, answers) {}

  const Settings settings;
  Answers answers;
  Wishes wishes;
  Jobs jobs;
  std::atomic<bool> is_stopping = false;  // long work should give up
};

}  // namespace tilewright::service
