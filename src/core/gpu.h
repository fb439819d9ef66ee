#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

// A kind of GPU. Records are kept apart by name, SM count and architecture: a MIG slice shares its
// card's name.
struct Gpu {
  std::string name;
  int arch = 0;  // compute capability times ten: 89, 90, 120
  int sm_count = 0;
  int shared_bytes = 0;  // the most that one block may ask for

  // What NVRTC compiles for: "sm_89", or "sm_90a" on Hopper.
  [[nodiscard]] std::string target() const;

  [[nodiscard]] bool is_same_kind(const Gpu& other) const {
    return name == other.name && arch == other.arch && sm_count == other.sm_count;
  }

  bool operator==(const Gpu&) const = default;
};

// What is known of an architecture's cards without one at hand.
struct Architecture {
  int arch;
  int shared_kib;  // that a block can have
  int typical_sm_count;
  double tensor_flops;  // of an SM in a clock, in 16 bits, by the instructions that we use
  double memory_bytes;  // that the card's memory moves in a clock, for each SM
  // The word of each model's name. One that MIG can slice has its smallest whole variant's SMs.
  std::string_view models;
};

std::span<const Architecture> architectures();
// One that is not known gets figures that every supported card meets.
const Architecture& architecture_of(int arch);

// Architecture::memory_bytes, or the card's own where that is far from it.
double memory_bytes_of(const Gpu& gpu);

// Throws ErrorKind::unsupported for a card before Ampere.
void require_supported(const Gpu& gpu);

// Appends the GPU unless one of its kind is there.
void add_kind(std::vector<Gpu>& kinds, const Gpu& gpu);

// The shared memory that a block can have on an architecture.
int shared_bytes_of_arch(int arch);

// A typical card of a target such as "sm_90a", for compiling with no GPU at hand.
Gpu gpu_for_target(std::string_view target);

}  // namespace tilewright
