#pragma once

#include <functional>

#include "service/connection.h"
#include "service/http.h"

namespace tilewright::service {

// Reads the request whose head has arrived, and writes the handler's response. Thread-safe.
using Protocol = std::function<void(Connection&)>;

// Throws ErrorKind::unavailable in a build without cpp-httplib.
Protocol http_protocol(Handler& handler);

}  // namespace tilewright::service
