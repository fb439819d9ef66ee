#include "ops/attention/user_variant.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "attention/variants/arguments.cuh"
#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/paths.h"
#include "core/text.h"
#include "ops/code_hash.h"

namespace tilewright::attention {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kNameDigits = 24;

struct Registry {
  std::mutex mutex;
  std::map<std::string, UserVariant, std::less<>> by_name;
};

Registry& registry() {
  // Never destroyed: a host's static object may close its store after ours are gone.
  static Registry& all = *new Registry;
  return all;
}

fs::path kept_file(std::string_view name) {
  return cache_folder() / "variants" / fmt::format("{}.cuh", name);
}

UserVariant::Tensor read_tensor(std::istream& words) {
  std::string type;
  int rank = 0;
  if (!(words >> type >> rank) || rank < 1 || rank > kernel::UserTensor::kAxes) {
    throw Error(ErrorKind::usage, "a tensor needs a dtype and 1 to {} axes, as in 'fp32 2'",
                kernel::UserTensor::kAxes);
  }
  return {type == "any" ? std::nullopt : std::optional(parse_dtype(type)), rank};
}

double read_scalar(std::istream& words) {
  std::string word;
  words >> word;
  double example = 0;
  const char* const end = word.data() + word.size();
  if (const auto [stop, error] = std::from_chars(word.data(), end, example);
      error != std::errc{} || stop != end) {
    throw Error(ErrorKind::usage, "a scalar needs an example value, as in '30', not '{}'", word);
  }
  return example;
}

void read_declaration(const std::string& line, UserVariant& variant) {
  const std::size_t start = line.find_first_not_of(" \t");
  if (start == line.npos || line.compare(start, 2, "//") != 0) return;
  std::istringstream words(lower_case(line.substr(start + 2)));
  std::string kind;
  std::getline(words >> std::ws, kind, ':');
  if (words.eof()) return;
  if (kind == "tensor") variant.tensors.push_back(read_tensor(words));
  if (kind == "scalar") variant.scalars.push_back(read_scalar(words));
}

UserVariant parse_variant(std::string_view source) {
  using kernel::UserArguments;
  if (source.size() > UserVariant::kMaxBytes) {
    throw Error(ErrorKind::usage, "a variant may have at most {} bytes", UserVariant::kMaxBytes);
  }
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  if (source.find('\0') != source.npos || source.find("Function") == source.npos) {
    throw Error(ErrorKind::usage, "a variant is UTF-8 text that defines `struct Function`");
  }
  UserVariant variant{"", std::string(source)};
  if (source.find('\n') == source.npos) std::ranges::replace(variant.source, '\r', '\n');
  std::erase(variant.source, '\r');
  std::istringstream lines(variant.source);
  int number = 0;
  for (std::string line; std::getline(lines, line);) try {
      ++number;
      read_declaration(line, variant);
    } catch (const Error& error) {
      throw Error(ErrorKind::usage, "line {}: {}", number, error.what());
    }
  if (variant.tensors.size() > UserArguments::kTensors ||
      variant.scalars.size() > UserArguments::kScalars) {
    throw Error(ErrorKind::usage, "a variant may have {} tensors and {} scalars",
                UserArguments::kTensors, UserArguments::kScalars);
  }
  std::string identity = code_hash(variant.source);
  for (const auto& [dtype, rank] : variant.tensors) {
    identity += fmt::format(" {} {}", dtype ? dtype_name(*dtype) : "any", rank);
  }
  identity += fmt::format(" {}", variant.scalars.size());
  // The letter keeps a problem's key from reading it as a number.
  variant.name = 'v' + content_hash(identity).substr(0, kNameDigits);
  return variant;
}

std::optional<std::string> read_text(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return std::nullopt;
  std::string text(UserVariant::kMaxBytes + 1, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  return stream.bad() ? std::nullopt : std::optional(text);
}

}  // namespace

void check_variant_name(const std::string& word) {
  const bool is_name = word.size() == 1 + kNameDigits && word.front() == 'v' &&
                       word.find_first_not_of("0123456789abcdef", 1) == word.npos;
  if (!is_name && word != "none") {
    throw Error(ErrorKind::usage,
                "variant must be a variant's hash, or on the command line its .cuh file, not '{}'",
                word);
  }
}

const UserVariant& add_variant(std::string_view source) {
  const UserVariant variant = parse_variant(source);
  const std::scoped_lock lock(registry().mutex);
  const auto [place, is_new] = registry().by_name.emplace(variant.name, variant);
  if (is_new && !replace_file(kept_file(variant.name), variant.source)) {
    logger().warn("cannot write {}, so this variant cannot be tuned",
                  kept_file(variant.name).string());
  }
  return place->second;
}

const UserVariant& read_variant(const fs::path& file) try {
  const std::optional<std::string> text = read_text(file);
  if (!text) throw Error(ErrorKind::usage, "{}", std::generic_category().message(errno));
  return add_variant(*text);
} catch (const Error& error) {
  throw Error(error.kind(), "the variant '{}': {}", file.string(), error.what());
}

const UserVariant* find_variant(std::string_view name) {
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  if (const auto found = all.by_name.find(name); found != all.by_name.end()) return &found->second;
  const std::optional<std::string> text = read_text(kept_file(name));
  if (!text) return nullptr;
  try {
    UserVariant variant = parse_variant(*text);
    if (variant.name != name) return nullptr;
    return &all.by_name.emplace(name, std::move(variant)).first->second;
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace tilewright::attention
