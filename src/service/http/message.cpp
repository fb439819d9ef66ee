#include "service/http/message.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/json_text.h"
#include "core/text.h"

namespace tilewright::service {
namespace {

// A '%' that no two hex digits follow stands for itself.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%' && i + 2 < text.size()) {
      const char* const digits = &text[i + 1];
      unsigned char escaped = 0;
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        byte = escaped;
        i += 2;
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

std::string path_of(std::string_view target) {
  return percent_decoded(target.substr(0, target.find_first_of("?#")));
}

Pairs Request::query() const {
  std::string text = target.substr(0, target.find('#'));
  std::ranges::replace(text, '+', ' ');
  std::set<Pairs::value_type> pairs;
  for (std::size_t joint = text.find('?'); joint != text.npos;) {
    const std::size_t start = joint + 1;
    joint = text.find('&', start);
    const std::string_view pair = std::string_view(text).substr(start, joint - start);
    const std::string_view name = pair.substr(0, pair.find('='));
    if (name.empty()) continue;
    pairs.emplace(percent_decoded(name),
                  percent_decoded(pair.substr(std::min(pair.size(), name.size() + 1))));
  }
  return {pairs.begin(), pairs.end()};
}

std::string Request::header(std::string_view name) const {
  const std::string wanted = lower_case(name);
  if (std::ranges::count(headers, wanted, &Pairs::value_type::first) > 1) {
    throw HttpError(400, "the header {} is given twice", name);
  }
  const auto found = std::ranges::find(headers, wanted, &Pairs::value_type::first);
  return found == headers.end() ? "" : found->second;
}

Response error_response(int status, std::string_view reason) {
  constexpr std::size_t kMaxReasonBytes = 2000;  // a reason may quote what was sent
  JsonWriter json;
  json.open_object().key("error").text(reason.substr(0, kMaxReasonBytes)).close_object();
  return {status, json.take() + '\n'};
}

}  // namespace tilewright::service
