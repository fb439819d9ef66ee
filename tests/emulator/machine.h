// The state of an emulated cluster of blocks. Global memory is the host's own.
//
// What a GPU does in the background is done as late as it may be, and its destination is spoiled
// as early, so that a missing wait shows as a wrong result.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "emulator/ptx.h"

namespace tilewright::emulator {

// A generic address with this bit is in shared memory.
inline constexpr std::uint64_t kSharedWindow = std::uint64_t{1} << 62;

inline constexpr int kWarpSize = 32;
inline constexpr int kSpoiled = 0xff;  // a byte of NaN in every type
// An address in another block of the cluster has that block's rank, plus 1, from this bit up.
inline constexpr int kRankShift = 24;

using Lanes = std::uint32_t;
using Register = std::array<std::uint64_t, kWarpSize>;
using Copies = std::vector<std::function<void()>>;

template <class Visit>
void for_each_lane(Lanes lanes, Visit visit) {
  if (lanes == ~0U) {  // the usual case, in a loop that vectorises
    for (int lane = 0; lane < kWarpSize; ++lane) visit(lane);
    return;
  }
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

inline float as_float(std::uint64_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}
inline std::uint64_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

// [begin, end) of shared memory.
struct Range {
  std::uint64_t begin, end;
};

// What was issued since the last commit, and the committed groups that are still under way.
template <class Group>
struct InFlight {
  Group open;
  std::deque<Group> committed;

  void commit() { committed.push_back(std::exchange(open, {})); }
};

// A counter that opens when everything it expects has arrived.
struct Gate {
  std::int64_t arrivals = 0, expected = 0, bytes_to_come = 0;
  int phase = 0;
  std::array<bool, 2> any_in_phase{};  // of bar.red, by the phase's parity
  Copies copies;                       // that will signal it

  void open_if_complete() {
    if (arrivals != expected || bytes_to_come != 0) return;
    arrivals = 0;
    any_in_phase.at(++phase % 2) = false;
  }
};

// Floats on their way from shared memory to global memory.
struct Send {
  float* to;
  const float* from;
  std::vector<float> values;  // once they have left
  bool adds, has_left = false;
};

struct Block;

struct Warp {
  // Lanes that run together, until they part at a branch or meet others at a collective.
  struct Path {
    int next;
    Lanes lanes;
  };

  Block* block;
  int index;
  std::vector<Register> registers;
  std::vector<Path> paths;
  Lanes alive;
  int awaited_phase = -1;  // of the barrier at which it has arrived
  int polls = 0;           // since it last did anything else with global memory
  std::array<InFlight<Copies>, kWarpSize> copies{};
  std::vector<Send> sends{};
  InFlight<std::vector<Range>> product_reads{};

  Register& operator[](int number) { return registers[number]; }
};

struct Cluster;

struct Block {
  Cluster* cluster;
  std::vector<char> shared;
  std::vector<Warp> warps{};
  std::array<Gate, 16> named_barriers{};
  std::map<std::uint64_t, Gate> barriers{};  // by address

  // This block, or the one that mapa put in the address.
  Block& owner_of(std::uint32_t address);

  // These check bounds and alignment.
  char* shared_at(std::uint64_t address, std::size_t bytes, std::size_t alignment);
  // Where a copy is to land. No product may still be reading it.
  char* spoil(std::uint64_t address, std::size_t bytes, std::size_t alignment);
};

struct Cluster {
  std::vector<Block> blocks;
  Gate barrier;
};

char* global_at(std::uint64_t address, std::size_t alignment);

enum class Step : std::uint8_t {
  done,
  done_and_yields,  // it may have woken another warp, which goes first
  must_wait,
};

struct Action {
  std::function<Step(Warp&, Lanes)> run{};
  bool is_collective = false;  // it runs once all of the warp's lanes are here

  explicit operator bool() const { return static_cast<bool>(run); }
};

// For an instruction that never waits.
template <class Body>
Action plain(const Body& body, bool is_collective = false) {
  return {[body](Warp& warp, Lanes lanes) {
            body(warp, lanes);
            return Step::done;
          },
          is_collective};
}

// Each knows one kind of instruction, and gives an empty action for the others. The instruction
// must outlive its action.
Action arithmetic_action(const Instruction& instruction);
Action memory_action(const Instruction& instruction);
Action synchronizing_action(const Instruction& instruction);
Action matrix_action(const Instruction& instruction);

struct Launch {
  int blocks, threads, cluster;
  std::size_t dynamic_shared_bytes;
  const void* parameters;
};

class Kernel {
 public:
  explicit Kernel(Function function);
  Kernel(Kernel&&) = delete;

  // One cluster after another, in order.
  void run(const Launch& launch) const;

 private:
  void start(Block& block, int index, const Launch& launch, const void* parameters) const;
  bool advance(Warp& warp) const;
  bool follow(Warp& warp, Warp::Path path) const;

  Function function_;
  std::vector<Action> actions_;
};

// What cuTensorMapEncodeTiled leaves in a map: four axes of 16-bit elements, swizzled in 128 bytes.
struct TensorMap {
  const char* data;
  std::array<std::uint64_t, 4> sizes, strides;
  std::array<std::uint32_t, 4> box;
};

inline std::uint64_t swizzle_128(std::uint64_t address) { return address ^ (address >> 3 & 0x70); }

}  // namespace tilewright::emulator
