#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace tilewright::cli {

struct Finding {
  std::string subject;
  bool is_fine;
  std::string detail;
  std::string fix{};
};

// What `doctor` finds.
struct Examination {
  std::vector<Finding> findings;
  nlohmann::ordered_json machine = nlohmann::ordered_json::object();  // versions, and the card
  nlohmann::ordered_json kernels = nlohmann::ordered_json::array();   // each template's time
};

// Without a GPU it still starts the worker, on the CPU.
Examination examine_machine(int ordinal, const std::filesystem::path& database);

}  // namespace tilewright::cli
