#include "cuda/compiler.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <chrono>
#include <filesystem>
#include <memory>

#include "core/error.h"
#include "core/paths.h"
#include "cuda/library.h"

namespace tilewright::cuda {
namespace {

#define TILEWRIGHT_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)                     \
  X(nvrtcGetErrorString)              \
  X(nvrtcCreateProgram)               \
  X(nvrtcDestroyProgram)              \
  X(nvrtcCompileProgram)              \
  X(nvrtcGetProgramLogSize)           \
  X(nvrtcGetProgramLog)               \
  X(nvrtcGetCUBINSize)                \
  X(nvrtcGetCUBIN)

struct Nvrtc {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declared name
#define TILEWRIGHT_DECLARE(function) decltype(&::function) function;
  TILEWRIGHT_NVRTC_FUNCTIONS(TILEWRIGHT_DECLARE)
  std::string version;
};

Nvrtc load_nvrtc() {
  const std::filesystem::path path =
      environment("TILEWRIGHT_NVRTC").value_or(TILEWRIGHT_BUILD_NVRTC);
  const Library library(path, "NVRTC cannot be loaded: set TILEWRIGHT_NVRTC to a libnvrtc.so");
  Nvrtc api{};
#define TILEWRIGHT_BIND(function) library.bind(api.function, #function);
  TILEWRIGHT_NVRTC_FUNCTIONS(TILEWRIGHT_BIND)
  int major = 0;
  int minor = 0;
  api.nvrtcVersion(&major, &minor);
  api.version = fmt::format("{}.{}", major, minor);

  // NVRTC opens its builtins by bare name, and a wheel's folder is on no search path. If they lie
  // elsewhere, its own search finds them or its log says so.
  dlopen((path.parent_path() / ("libnvrtc-builtins.so." + api.version)).c_str(), RTLD_NOW);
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
    // NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): both view whole string literals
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

const std::vector<std::string>& compile_options() {
  // Warning 177 is for an unused constant.
  static const std::vector<std::string> options{"--std=c++20",
                                                "--device-as-default-execution-space",
                                                "--diag-suppress=177", "--ptxas-options=-v"};
  return options;
}

Compiled compile(const KernelSource& source) {
  const Nvrtc& api = nvrtc();
  const auto start = std::chrono::steady_clock::now();
  const Program program = create_program(source);
  const std::string target = "--gpu-architecture=" + source.target;
  std::vector<const char*> options{target.c_str()};
  for (const std::string& option : compile_options()) options.push_back(option.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program.get(), static_cast<int>(options.size()), options.data());

  Compiled compiled;
  compiled.log = fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  std::erase(compiled.log, '\0');
  if (result != NVRTC_SUCCESS) {
    throw Error(ErrorKind::compile, "NVRTC {} could not compile for {}: {}\n{}", api.version,
                source.target, api.nvrtcGetErrorString(result), compiled.log);
  }
  compiled.cubin = fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  compiled.milliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  return compiled;
}

}  // namespace tilewright::cuda
