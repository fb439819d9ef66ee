#include "ops/manifest/sources.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <sstream>

#include "core/error.h"
#include "core/text.h"
#include "ops/expression.h"

namespace tilewright::manifest {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTraits = R"(namespace tilewright_check {
template <bool, class Yes, class No> struct Choose { using Type = Yes; };
template <class Yes, class No> struct Choose<false, Yes, No> { using Type = No; };
template <int index, class Function> struct Parameter { using Type = void; };
template <class First, class... Rest> struct Parameter<0, void(First, Rest...)> {
  using Type = First;
};
template <int index, class First, class... Rest>
struct Parameter<index, void(First, Rest...)> : Parameter<index - 1, void(Rest...)> {};
template <class Function> constexpr int count = -1;
template <class... All> constexpr int count<void(All...)> = sizeof...(All);
template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;
template <class T> constexpr bool is_read_only = false;
template <class T> constexpr bool is_read_only<const T*> = true;
template <class T, class... Allowed> constexpr bool is_one_of = false;
template <class T, class... Rest> constexpr bool is_one_of<T, T, Rest...> = true;
template <class T, class Other, class... Rest>
constexpr bool is_one_of<T, Other, Rest...> = is_one_of<T, Rest...>;
}
)";

std::string_view cuda_type(DType dtype) {
  constexpr std::array<std::string_view, 6> kTypes{"__nv_bfloat16", "__half",    "float",
                                                   "int",           "long long", "bool"};
  return kTypes.at(static_cast<std::size_t>(dtype));
}

// The constant `out_dtype` is the type OutDtype.
std::string type_alias(const Key& key) {
  std::string headers;
  std::string type = "void";
  for (const Choice& choice : key.choices) {
    const DType dtype = parse_dtype(choice.name);
    if (dtype == DType::bf16 || dtype == DType::fp16) {
      headers += fmt::format("#include <cuda_{}.h>\n", choice.name);
    }
    type = fmt::format("tilewright_check::Choose<k{}, {}, {}>::Type",
                       camel_case(key.name + "_" + choice.name), cuda_type(dtype), type);
  }
  return fmt::format("{}using {} = {};\n", headers, camel_case(key.name), type);
}

// A launch passes bytes, so a function that disagrees with the manifest would read nonsense.
std::string argument_check(const Manifest& manifest, const Kernel& kernel, std::size_t position) {
  const Argument& argument = manifest.arguments[position];
  const auto check = [&](std::string_view trait, std::string_view more, const std::string& name,
                         std::string_view what) {
    return fmt::format(
        "static_assert(tilewright_check::{0}<tilewright_check::Parameter<{1}, decltype({2})>::Type"
        "{3}>, \"parameter {4} of {2} must be {5}, for 'arguments.{6}'\");\n",
        trait, position, kernel.function, more, position + 1, what, name);
  };
  if (argument.is_tensor) {
    const Tensor& tensor = manifest.tensors[argument.index];
    return tensor.role == Role::input ? check("is_read_only", "", tensor.name, "a pointer to const")
                                      : check("is_pointer", "", tensor.name, "a pointer");
  }
  const Scalar& scalar = manifest.scalars[argument.index];
  const char* allowed = scalar.dtype == DType::fp32 ? ", float"
                        : scalar.dtype == DType::int32
                            ? ", int, unsigned"
                            : ", long, long long, size_t, unsigned long long";
  return check("is_one_of", allowed, scalar.name, cuda_type(scalar.dtype));
}

std::string entry_text(const Manifest& manifest, const Kernel& kernel) {
  std::string text(kTraits);
  for (const Key& key : manifest.keys) {
    if (manifest.dtype_key(key.name) != nullptr) text += type_alias(key);
  }
  text += fmt::format(
      "#include \"{0}\"\n"
      "extern \"C\" __global__ decltype({1}) {1};  // the manifest's function must be extern "
      "\"C\"\n"
      "static_assert(tilewright_check::count<decltype({1})> == {2}, "
      "\"{1} must have {2} parameters, as 'arguments' has\");\n",
      kernel.source, kernel.function, manifest.arguments.size());
  for (std::size_t i = 0; i < manifest.arguments.size(); ++i) {
    text += argument_check(manifest, kernel, i);
  }
  return text;
}

// NVRTC refuses a byte order mark, and a checkout on Windows must not change the hash.
std::string as_typed(std::string text, const std::string& path) {
  if (text.find('\0') != std::string::npos) {
    throw Error(ErrorKind::usage, "'{}' holds a NUL byte, as UTF-16 does; save it as UTF-8", path);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::erase(text, '\r');
  return text;
}

class Gatherer {
 public:
  Gatherer(const Manifest& manifest, const FileReader& read) : read_(&read) {
    const auto note = [&](const std::string& name) {
      constants_.push_back("k" + camel_case(name));
    };
    for (const auto& [name, value] : manifest.constants({})) note(name);
    for (const Space::Axis& axis : manifest.space.axes()) note(axis.name);
    for (const Space::Expression& each : manifest.space.derived()) note(each.name);
  }

  // False if there is no such file. NVRTC then looks among its own, if it gets that far.
  bool add(const std::string& name, const fs::path& folder) {
    const std::string path = (folder / name).lexically_normal();
    std::optional<std::string> text = (*read_)(path);
    if (!text) return false;
    const auto [known, is_new] = paths_.emplace(name, path);
    if (known->second != path) {
      throw Error(ErrorKind::usage, "#include \"{}\" means both '{}' and '{}'; rename one", name,
                  known->second, path);
    }
    if (!is_new) return true;
    if (paths_.size() > kMaxSourceFiles) {
      throw Error(ErrorKind::usage, "a kernel may have at most {} files", kMaxSourceFiles);
    }
    files.push_back({name, as_typed(*std::move(text), path)});
    std::istringstream lines(files.back().text);
    int number = 0;
    for (std::string line; std::getline(lines, line);) read_directive(line, path, ++number);
    return true;
  }

  std::vector<SourceFile> files;

 private:
  void read_directive(std::string_view line, const fs::path& path, int number) {
    const std::size_t hash = line.find_first_not_of(" \t");
    if (hash == line.npos || line[hash] != '#') return;
    const std::vector<std::string> tokens = tokens_of(line.substr(hash + 1));
    if (tokens.empty()) return;
    if (tokens.front() == "include") {
      const std::size_t open = line.find_first_of("\"<");
      const std::size_t close = line.find_first_of("\">", open + 1);
      if (open == line.npos || close == line.npos) return;
      const std::string name(line.substr(open + 1, close - open - 1));
      if (!add(name, path.parent_path())) add(name, "");
    } else if (tokens.front().starts_with("if") || tokens.front() == "elif") {
      refuse_constants(line.substr(0, std::min(line.find("//"), line.find("/*"))), path, number);
    }
  }

  // The preprocessor would take any of them for 0, and say nothing.
  void refuse_constants(std::string_view condition, const fs::path& path, int number) const {
    const std::vector<std::string> tokens = tokens_of(condition);
    for (const std::string& constant : constants_) {
      if (condition.find(constant) == condition.npos) continue;
      if (std::ranges::count(tokens, lower_case(constant)) == 0) continue;
      throw Error(ErrorKind::usage, "{}:{}: {} is no macro, so use `if constexpr` and not #if",
                  path.string(), number, constant);
    }
  }

  const FileReader* read_;
  std::vector<std::string> constants_;
  std::map<std::string, std::string> paths_;  // by name: NVRTC knows a file by its spelling alone
};

}  // namespace

std::vector<SourceFile> gather_sources(const Manifest& manifest, const Kernel& kernel,
                                       const std::string& key, const FileReader& read) {
  try {
    Gatherer gatherer(manifest, read);
    gatherer.files.push_back({"tilewright_manifest.cuh", entry_text(manifest, kernel)});
    if (gatherer.add(kernel.source, "")) return std::move(gatherer.files);
    throw Error(ErrorKind::usage, "there is no file '{}' in the manifest's folder", kernel.source);
  } catch (const Error& error) {
    throw Error(ErrorKind::usage, "'{}.source': {}", key, error.what());
  }
}

}  // namespace tilewright::manifest
