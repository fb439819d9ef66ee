#pragma once

#include <string_view>

#include "core/record.h"

namespace tilewright {

// Whether a failure may be the machine's doing, and so says nothing of its config: a compiler that
// died, was slow or lacked memory or headers, or a worker that was killed from outside. It goes by
// the message, which is all that a stored record has of the cause.
bool is_transient(Status status, std::string_view message);

inline bool is_transient(const Record& record) {
  return is_transient(record.status, record.message);
}

}  // namespace tilewright
