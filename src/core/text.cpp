#include "core/text.h"

#include <fmt/ranges.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace tilewright {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

bool is_control(unsigned code) {
  const auto within = [&](unsigned first, unsigned last) { return code >= first && code <= last; };
  return code < ' ' || within(0x7F, 0x9F) || code == 0x61C || within(0x200E, 0x200F) ||
         within(0x2028, 0x202E) || within(0x2066, 0x2069);
}

std::string digits_of(std::string text) {
  std::erase_if(text, [](char letter) { return letter < '0' || letter > '9'; });
  return text;
}

// How unlikely it is that `typed` was meant as `name`. Empty if it is no likelier than any other.
std::optional<std::pair<int, std::size_t>> remoteness(const std::string& typed,
                                                      const std::string& name) {
  // fp32 is not a slip for fp16.
  const std::string digits = digits_of(typed);
  if (!digits.empty() && !digits_of(name).empty() && digits != digits_of(name)) return std::nullopt;
  constexpr std::size_t kSlip = 2;
  const std::size_t distance = edit_distance(typed, name);
  const bool is_near = 2 * distance <= name.size();
  if (is_near && distance <= kSlip) return std::pair(0, distance);
  const bool has_it_as_words = ('_' + typed + '_').find('_' + name + '_') != std::string::npos;
  if (has_it_as_words) return std::pair(1, distance);
  return is_near ? std::optional(std::pair(2, distance)) : std::nullopt;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    rapidjson::MemoryStream bytes(text.data(), text.size());
    unsigned code = 0;
    const bool is_character = rapidjson::UTF8<>::Decode(bytes, &code);
    const std::size_t size = is_character ? bytes.Tell() : 1;
    if (!is_character) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    } else if (is_control(code)) {
      shown += code == '\n' ? "\\n" : fmt::format("\\u{:04x}", code);
    } else {
      shown += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return shown;
}

std::string suggest(std::string_view typed, std::span<const std::string> names) {
  const std::string lower = lower_case(typed);
  const std::string* nearest = nullptr;
  std::pair<int, std::size_t> least;
  for (const std::string& name : names) {
    const auto remote = remoteness(lower, lower_case(name));
    if (!remote || (nearest != nullptr && *remote >= least)) continue;
    nearest = &name;
    least = *remote;
  }
  if (nearest != nullptr) return fmt::format("did you mean '{}'?", *nearest);
  return fmt::format("use one of {}", fmt::join(names, ", "));
}

}  // namespace tilewright
