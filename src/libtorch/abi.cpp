#include "libtorch/abi.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "core/error.h"
#include "core/paths.h"
#include "cuda/library.h"

namespace tilewright::torch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCpuLibrary = "libtorch_cpu.so";
constexpr const char* kUpgrade = "pip install --upgrade torch";

int real_stderr = -1;

// Empty where the loader is to find the libraries by their bare names.
const fs::path& folder() {
  static const fs::path found = []() -> fs::path {
    if (dlopen(kCpuLibrary, RTLD_LAZY | RTLD_NOLOAD) != nullptr) return {};
    if (const auto chosen = environment("TILEWRIGHT_LIBTORCH")) return *chosen;
    std::error_code ignored;
    return fs::exists(TILEWRIGHT_BUILD_LIBTORCH, ignored) ? TILEWRIGHT_BUILD_LIBTORCH : "";
  }();
  return found;
}

#define TILEWRIGHT_BIND(function, ...) library.bind(api.function, #function);

Abi load_abi() {
  const cuda::Library library(
      folder() / kCpuLibrary,
      fmt::format("timing needs PyTorch 2.10 or later: run `{}`", kUpgrade));
  std::uint64_t (*read_version)() = nullptr;
  library.bind(read_version, "aoti_torch_abi_version");
  const std::uint64_t version = read_version();
  Abi api{};
  api.version = fmt::format("{}.{}.{}", version >> 56, version >> 48 & 0xff, version >> 40 & 0xff);
  if (version < kAbiVersion) {
    throw Error(ErrorKind::unavailable, "PyTorch {} is older than 2.10: run `{}`", api.version,
                kUpgrade);
  }
  TILEWRIGHT_TORCH_FUNCTIONS(TILEWRIGHT_BIND)
  constexpr const char* kLastError = "torch_exception_get_what_without_backtrace";
  if (library.has(kLastError)) library.bind(api.last_error, kLastError);
  return api;
}

CudaAbi load_cuda_abi() {
  const cuda::Library library(folder() / "libtorch_cuda.so",
                              fmt::format("this PyTorch {} has no CUDA: run `{} --force-reinstall`",
                                          abi().version, kUpgrade));
  CudaAbi api{};
  TILEWRIGHT_TORCH_CUDA_FUNCTIONS(TILEWRIGHT_BIND)
  int (*read_version)(int*) = nullptr;
  library.bind(read_version, "cudaRuntimeGetVersion");
  read_version(&api.runtime_version);
  return api;
}

std::string take_stderr() {
  if (real_stderr < 0) return "";
  std::string text(static_cast<std::size_t>(lseek(STDERR_FILENO, 0, SEEK_CUR)), '\0');
  if (pread(STDERR_FILENO, text.data(), text.size(), 0) < 0) text.clear();
  lseek(STDERR_FILENO, 0, SEEK_SET);
  return text;
}

}  // namespace

const Abi& abi() {
  static const Abi api = load_abi();
  return api;
}

const CudaAbi& cuda_abi() {
  static const CudaAbi api = load_cuda_abi();
  return api;
}

bool Failure::is_out_of_memory() const {
  return std::string_view(what()).find("out of memory") != std::string_view::npos;
}

void fail(const char* call) {
  constexpr std::string_view kPreamble = "Exception in aoti_torch: ";
  const std::string log = take_stderr();
  if (abi().last_error != nullptr) throw Failure(abi().last_error());
  const std::size_t start = log.rfind(kPreamble);
  if (start == std::string::npos) throw Failure(fmt::format("PyTorch refused {}", call));
  throw Failure(log.substr(start + kPreamble.size()));
}

void hold_stderr() {
  const int held = memfd_create("stderr", 0);
  if (held < 0) return;
  real_stderr = dup(STDERR_FILENO);
  dup2(held, STDERR_FILENO);
  close(held);
}

void pass_on_stderr() {
  const std::string text = take_stderr();
  if (!text.empty()) dprintf(real_stderr, "%s", text.c_str());
}

}  // namespace tilewright::torch
