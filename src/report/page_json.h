#pragma once

#include <string>
#include <string_view>

#include "report/sheet.h"

// The pieces of the page's data, which page/data.js describes. Each is safe inside a script
// element.
namespace tilewright::report {

std::string summary_json(const Subject& subject, const Sheet& sheet);
std::string configs_json(const Subject& subject, const Sheet& sheet);
std::string failure_json(const Reading& failure, const std::string& gpu);
std::string text_json(std::string_view text);

}  // namespace tilewright::report
