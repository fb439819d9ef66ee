#include "cuda/compiler.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <memory>

#include "core/error.h"
#include "core/log.h"
#include "core/paths.h"
#include "cuda/library.h"

namespace tilewright::cuda {
namespace {

namespace fs = std::filesystem;

#define TILEWRIGHT_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)                     \
  X(nvrtcGetErrorString)              \
  X(nvrtcGetNumSupportedArchs)        \
  X(nvrtcGetSupportedArchs)           \
  X(nvrtcCreateProgram)               \
  X(nvrtcDestroyProgram)              \
  X(nvrtcCompileProgram)              \
  X(nvrtcGetProgramLogSize)           \
  X(nvrtcGetProgramLog)               \
  X(nvrtcGetPTXSize)                  \
  X(nvrtcGetPTX)                      \
  X(nvrtcGetCUBINSize)                \
  X(nvrtcGetCUBIN)

struct Nvrtc {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declared name
#define TILEWRIGHT_DECLARE(function) decltype(&::function) function;
  TILEWRIGHT_NVRTC_FUNCTIONS(TILEWRIGHT_DECLARE)
  std::string version;
  bool has_own_cache;
  std::vector<int> archs;
  std::vector<std::string> include_options;  // for users' kernels: ours include no CUDA header
};

// A path, or a bare name for the loader to find.
fs::path nvrtc_file() {
  if (const auto chosen = environment("TILEWRIGHT_NVRTC")) return *chosen;
  if (std::error_code ignored; fs::exists(TILEWRIGHT_BUILD_NVRTC, ignored)) {
    return TILEWRIGHT_BUILD_NVRTC;
  }
  return dlopen("libnvrtc.so.13", RTLD_LAZY) != nullptr ? "libnvrtc.so.13" : "libnvrtc.so.12";
}

// NVRTC's builtins lie beside it, with its version in their name. Empty unless that settles it.
std::string version_of_builtins(const fs::path& nvrtc) {
  constexpr std::string_view kPrefix = "libnvrtc-builtins.so.";
  if (!nvrtc.has_parent_path()) return "";
  std::vector<std::string> versions;
  std::error_code error;
  const fs::path folder = fs::canonical(nvrtc, error).parent_path();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix) && std::ranges::count(name.substr(kPrefix.size()), '.') == 1) {
      versions.push_back(name.substr(kPrefix.size()));
    }
  }
  return versions.size() == 1 ? versions.front() : "";
}

Nvrtc load_nvrtc() {
  const Library library(nvrtc_file(),
                        "NVRTC cannot be loaded: run `pip install --force-reinstall torch`, which "
                        "brings it, or set TILEWRIGHT_NVRTC to a libnvrtc.so");
  Nvrtc api{};
#define TILEWRIGHT_BIND(function) library.bind(api.function, #function);
  TILEWRIGHT_NVRTC_FUNCTIONS(TILEWRIGHT_BIND)
  int major = 0;
  int minor = 0;
  api.nvrtcVersion(&major, &minor);
  api.version = fmt::format("{}.{}", major, minor);
  api.has_own_cache = std::pair(major, minor) >= std::pair(12, 9);
  int count = 0;
  api.nvrtcGetNumSupportedArchs(&count);
  api.archs.resize(count);
  api.nvrtcGetSupportedArchs(api.archs.data());

  // NVRTC opens its builtins by bare name, and a wheel's folder is on no search path. If they lie
  // elsewhere, its own search finds them or its log says so.
  if (Dl_info loaded{}; dladdr(reinterpret_cast<void*>(api.nvrtcVersion), &loaded) != 0) {
    const fs::path folder = fs::path(loaded.dli_fname).parent_path();
    dlopen((folder / ("libnvrtc-builtins.so." + api.version)).c_str(), RTLD_NOW);
    // Where a toolkit and the wheels of CUDA 13 keep their headers, and then those of CUDA 12.
    for (const char* headers : {"../include", "../include/cccl", "../../cuda_runtime/include"}) {
      api.include_options.push_back("--include-path=" + (folder / headers).string());
    }
  }
  return api;
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = load_nvrtc();
  return api;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) {
    throw Error(ErrorKind::compile, "NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result));
  }
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const { nvrtc().nvrtcDestroyProgram(&program); }
};
using Program = std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, DestroyProgram>;

Program create_program(const KernelSource& source) {
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const EmbeddedFile& header : source.headers) {
    // NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): a NUL follows each
    paths.push_back(header.path.data());
    texts.push_back(header.text.data());
    // NOLINTEND(bugprone-suspicious-stringview-data-usage)
  }
  nvrtcProgram program = nullptr;
  check(nvrtc().nvrtcCreateProgram(&program, source.text.c_str(), "kernel.cu",
                                   static_cast<int>(paths.size()), texts.data(), paths.data()));
  return Program(program);
}

template <class GetSize, class GetBytes>
std::string fetch(const Program& program, GetSize get_size, GetBytes get_bytes) {
  std::size_t size = 0;
  check(get_size(program.get(), &size));
  std::string bytes(size, '\0');
  check(get_bytes(program.get(), bytes.data()));
  return bytes;
}

}  // namespace

std::string nvrtc_version() { return nvrtc().version; }

const std::string& installed_nvrtc_version() {
  static const std::string version = []() -> std::string {
    if (std::string named = version_of_builtins(nvrtc_file()); !named.empty()) return named;
    try {
      return nvrtc_version();
    } catch (const Error& error) {
      logger().debug("{}", error.what());
      return "";
    }
  }();
  return version;
}

const std::vector<std::string>& compile_options() {
  // Warning 177 is for an unused constant.
  static const std::vector<std::string> options{"--std=c++20",
                                                "--device-as-default-execution-space",
                                                "--diag-suppress=177", "--ptxas-options=-v"};
  return options;
}

std::string nearest_target(const std::string& target, std::span<const int> known) {
  if (!target.starts_with("sm_")) return target;
  const int arch = std::atoi(target.c_str() + std::strlen("sm_"));
  int best = 0;
  for (const int each : known) {
    // Before CUDA 13, sm_101 was the name of sm_110, and no sm_103 runs it.
    if (each <= arch && (each != 101 || arch == 101)) best = std::max(best, each);
  }
  if (best == arch || best == 0) return target;
  return fmt::format("{}_{}", best / 10 == arch / 10 ? "sm" : "compute", best);
}

std::string compile_target(const std::string& target) {
  return nearest_target(target, nvrtc().archs);
}

Compiled compile(const KernelSource& source) {
  const Nvrtc& api = nvrtc();
  const auto start = std::chrono::steady_clock::now();
  const Program program = create_program(source);
  const std::string nearest = compile_target(source.target);
  const std::string target = "--gpu-architecture=" + nearest;
  // A header from the current folder would be in no hash.
  std::vector<const char*> options{target.c_str(), "--no-source-include"};
  for (const std::string& option : api.include_options) options.push_back(option.c_str());
  for (const std::string& option : compile_options()) options.push_back(option.c_str());
  // NVRTC's own cache starts the driver, and a hit in it loses ptxas's report.
  if (api.has_own_cache) options.push_back("--no-cache");
  const nvrtcResult result =
      api.nvrtcCompileProgram(program.get(), static_cast<int>(options.size()), options.data());

  Compiled compiled;
  compiled.log = fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  std::erase(compiled.log, '\0');
  if (result != NVRTC_SUCCESS) {
    throw Error(ErrorKind::compile, "NVRTC {} could not compile for {}: {}\n{}", api.version,
                source.target, api.nvrtcGetErrorString(result), compiled.log);
  }
  // A virtual architecture has only PTX, which a driver loads as it does a cubin.
  compiled.cubin = nearest.starts_with("compute_")
                       ? fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                       : fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  compiled.milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  return compiled;
}

}  // namespace tilewright::cuda
