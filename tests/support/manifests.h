#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "ops/manifest/loading.h"
#include "ops/registry.h"
#include "support/scratch_folder.h"

namespace tilewright::fixture {

inline constexpr const char* kRmsNorm = TILEWRIGHT_SOURCE_FOLDER "/examples/rmsnorm/rmsnorm.json";
inline constexpr const char* kFlawed = TILEWRIGHT_SOURCE_FOLDER "/tests/manifests/flawed.json";

inline constexpr const char* kScaleKernel = R"(#include "parts/times.cuh"
extern "C" __global__ void scale(const float* x, float* y, int n, float factor) {
  const int i = blockIdx.x * kTile + threadIdx.x;
  if (i < n) y[i] = times(x[i], factor);
})";

// Writes the op "scale", with a JSON merge patch applied, and returns its manifest's path.
inline std::string write_scale(const ScratchFolder& folder, const std::string& patch = "{}") {
  auto manifest = nlohmann::ordered_json::parse(R"json({
    "op": "scale",
    "sizes": {"n": {}},
    "arguments": [
      {"name": "x", "dtype": "fp32", "shape": ["n"]},
      {"name": "y", "dtype": "fp32", "shape": ["n"], "role": "output"},
      {"name": "n", "dtype": "int32", "value": "n"},
      {"name": "factor", "dtype": "fp32", "example": 0.125}],
    "parameters": {"tile": [128, 64, 32]},
    "kernel": {"source": "scale.cu", "function": "scale",
               "grid": ["ceil_div(n, tile)"], "block": ["tile"]},
    "reference": {"source": "plain.cu", "function": "plain", "grid": ["n"], "block": [1],
                  "rtol": 1e-6, "atol": 0},
    "workloads": [{"n": 4096}]})json");
  manifest.merge_patch(nlohmann::ordered_json::parse(patch));
  std::filesystem::create_directory(folder.path("parts"));
  folder.write("parts/times.cuh", "#include \"one.cuh\"\n#define times(a, b) (a * b * kOne)\n");
  folder.write("parts/one.cuh", "constexpr float kOne = 0.125f * 8;\n");
  folder.write("scale.cu", kScaleKernel);
  folder.write("plain.cu", R"(
    extern "C" __global__ void plain(const float* x, float* y, int, float factor) {
      y[blockIdx.x] = x[blockIdx.x] * factor;
    })");
  return folder.write("scale.json", manifest.dump(2));
}

inline const Op& add_manifest(const std::string& path) { return add_op(manifest::read_op(path)); }

}  // namespace tilewright::fixture
