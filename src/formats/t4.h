#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace tilewright {

inline constexpr std::size_t kMaxT4Bytes = std::size_t{1} << 28;  // after decompression

// A search space whose every point was measured, in the T4 format that other autotuners write.
struct RecordedSpace {
  std::vector<nlohmann::ordered_json> configs;
  std::vector<std::vector<double>> points;      // each parameter's rank among its values
  std::vector<std::optional<double>> times_ms;  // empty where the config failed
};

// The file may be gzipped. Throws ErrorKind::usage, naming the file and the field.
RecordedSpace read_t4(const std::string& path);

}  // namespace tilewright
