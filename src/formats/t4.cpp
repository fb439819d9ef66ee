#include "formats/t4.h"

#include <array>
#include <map>
#include <memory>

#include "core/error.h"
#include "core/field.h"
#include "core/json_text.h"
#include "cuda/library.h"
#include "formats/jsonl.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

// zlib passes plain files through. It is loaded here, so that the runtime library needs none.
std::string read_maybe_gzipped(const std::string& path) {
  const cuda::Library zlib("libz.so.1", "cannot load zlib");
  void* (*open)(const char* path, const char* mode) = nullptr;
  int (*read)(void* file, void* buffer, unsigned size) = nullptr;
  int (*close)(void* file) = nullptr;
  zlib.bind(open, "gzopen");
  zlib.bind(read, "gzread");
  zlib.bind(close, "gzclose");

  const std::unique_ptr<void, int (*)(void*)> file(open(path.c_str(), "rb"), close);
  std::string text;
  std::array<char, 1 << 16> chunk{};
  while (true) {
    const int count = file ? read(file.get(), chunk.data(), chunk.size()) : -1;
    if (count < 0) throw Error(ErrorKind::usage, "it cannot be read or decompressed");
    if (count == 0) return text;
    text.append(chunk.data(), count);
    if (text.size() > kMaxT4Bytes) {
      throw Error(ErrorKind::usage, "it holds more than {} MB", kMaxT4Bytes >> 20);
    }
  }
}

double milliseconds_a_unit(const Field& root) {
  const std::optional<Field> metadata = root.find("metadata");
  const std::optional<Field> unit = metadata ? metadata->find("timeunit") : std::nullopt;
  // The format's own files spell it with one l.
  const std::map<std::string, double> units{{"seconds", 1e3},
                                            {"milliseconds", 1},
                                            {"miliseconds", 1},
                                            {"microseconds", 1e-3},
                                            {"nanoseconds", 1e-6}};
  if (!unit) return 1;
  if (!units.contains(unit->text())) unit->refuse("a unit of time such as \"milliseconds\"");
  return units.at(unit->text());
}

std::optional<double> time_of(const Field& result) {
  const std::optional<Field> invalidity = result.find("invalidity");
  if (invalidity && invalidity->text() != "correct") return std::nullopt;
  const Field measurements = result.at("measurements");
  for (const Field& measurement : measurements.elements()) {
    if (measurement.at("name").text() != "time") continue;
    const Field value = measurement.at("value");
    return value.json().is_string() ? std::nullopt : std::optional(value.duration());
  }
  measurements.refuse("a list with one named \"time\"");
}

std::vector<std::vector<double>> ranks_of(const std::vector<Json>& configs) {
  std::vector<std::vector<double>> points(configs.size());
  for (const auto& parameter : configs.front().items()) {
    std::map<Json, double> ranks;
    for (const Json& config : configs) ranks[config.at(parameter.key())];
    double next = 0;
    for (auto& [value, rank] : ranks) rank = next++;
    for (std::size_t i = 0; i < configs.size(); ++i) {
      points[i].push_back(ranks[configs[i].at(parameter.key())]);
    }
  }
  return points;
}

RecordedSpace space_of(const Field& root) {
  const double scale = milliseconds_a_unit(root);
  const Field results = root.at("results");
  RecordedSpace space;
  for (const Field& result : results.elements()) {
    const Field config = result.at("configuration");
    const std::size_t parameters = config.members().size();
    if (!space.configs.empty() && parameters != space.configs.front().size()) {
      config.refuse("an object with the first one's parameters");
    }
    space.configs.push_back(config.json());
    std::optional<double>& time = space.times_ms.emplace_back(time_of(result));
    if (time) *time *= scale;
  }
  if (space.configs.empty()) results.refuse("a list of at least one result");
  space.points = ranks_of(space.configs);
  return space;
}

}  // namespace

RecordedSpace read_t4(const std::string& path) {
  open_input(path);  // for its message, where the file is missing
  try {
    const Json root = parse_json(read_maybe_gzipped(path));
    return space_of(Field(root));
  } catch (const Json::exception& error) {
    throw Error(ErrorKind::usage, "{} is no T4 file: {}", path, error.what());
  } catch (const Error& error) {
    throw Error(error.kind(), "{}: {}", path, error.what());
  }
}

}  // namespace tilewright
