#pragma once

#include <functional>
#include <string>

#include "service/settings.h"

namespace tilewright::service {

// Serves until SIGINT or SIGTERM. `announce` is given the URL once requests are answered.
void serve(const Settings& settings, const std::function<void(const std::string& url)>& announce);

}  // namespace tilewright::service
