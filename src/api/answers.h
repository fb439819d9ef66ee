#pragma once

#include <tilewright/tilewright.h>

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "runtime/catalog.h"

namespace tilewright::api {

// Keeps each answer once, in the C API's form, so that its strings last as long as the store. An
// answer names a winner and not what was asked, so there are only a few for each winner.
// Thread-safe.
class Answers {
 public:
  const TwAnswer& keep(const Answer& answer, const Problem& asked);

 private:
  std::mutex mutex_;
  std::set<std::string> texts_;
  std::map<std::string, TwAnswer> answers_;
};

}  // namespace tilewright::api
