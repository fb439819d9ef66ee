#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/embedded.h"

namespace tilewright::cuda {

// All that shapes a cubin, but for NVRTC's version.
struct KernelSource {
  std::string template_hash;  // covers every header that `text` can reach
  std::string text;           // constants for one family and config, then an #include
  std::vector<EmbeddedFile> headers;
  std::string target;  // "sm_90a"
};

struct Compiled {
  std::string cubin;
  std::string log;  // with ptxas's report of registers and spills
  double milliseconds = 0;
};

// "13.0". Loads NVRTC on first use: TILEWRIGHT_NVRTC, else the one that the build found, else
// one on the loader's path. Throws ErrorKind::unavailable if there is none.
std::string nvrtc_version();

// The same, or empty if there is none. Where it can, it spares loading NVRTC: 11 ms and 30 MB.
const std::string& installed_nvrtc_version();

// The options that every template is compiled with.
const std::vector<std::string>& compile_options();

// What a compiler that knows these architectures can make for a card. A cubin runs on the later
// cards of its major version; past that, the driver compiles PTX.
std::string nearest_target(const std::string& target, std::span<const int> known);
// The same for this NVRTC. compile() applies it.
std::string compile_target(const std::string& target);

// Thread-safe. Throws ErrorKind::compile, with NVRTC's log after the first line.
Compiled compile(const KernelSource& source);

}  // namespace tilewright::cuda
