#include "emulator/machine.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace tilewright::emulator {
namespace {

constexpr std::size_t kSharedAlignment = 1024;

void check_alignment(std::uint64_t address, std::size_t alignment) {
  if ((address & (alignment - 1)) != 0) throw Fault("a misaligned address");
}

Action action_of(const Instruction& instruction) {
  if (instruction.words[0] == "bra" || instruction.words[0] == "ret") return {};
  for (const auto find : {arithmetic_action, memory_action, synchronizing_action, matrix_action}) {
    if (Action action = find(instruction)) return action;
  }
  throw Fault("not emulated: " + instruction.text);
}

Lanes guarded(Warp& warp, const Instruction& instruction, Lanes lanes) {
  if (instruction.guard < 0) return lanes;
  Lanes passing = 0;
  for_each_lane(lanes, [&](int lane) {
    const bool is_set = (warp[instruction.guard][lane] & 1) != 0;
    if (is_set != instruction.is_guard_negated) passing |= 1U << lane;
  });
  return passing;
}

Step perform(const Action& action, const Instruction& instruction, Warp& warp, Lanes lanes) {
  try {
    return action.run(warp, lanes);
  } catch (const Fault& fault) {
    throw Fault(fault.what() + (" at " + instruction.text));
  }
}

void park(Warp& warp, Warp::Path path) {
  const auto same = std::ranges::find(warp.paths, path.next, &Warp::Path::next);
  if (same == warp.paths.end()) {
    warp.paths.push_back(path);
  } else {
    same->lanes |= path.lanes;
  }
}

}  // namespace

Block& Block::owner_of(std::uint32_t address) {
  const std::uint32_t rank = address >> kRankShift;
  if (rank == 0) return *this;
  Block& owner = cluster->blocks.at(rank - 1);
  if (std::ranges::all_of(owner.warps, [](const Warp& each) { return each.alive == 0; })) {
    throw Fault("an address in a block that has ended");
  }
  return owner;
}

char* Block::shared_at(std::uint64_t address, std::size_t bytes, std::size_t alignment) {
  check_alignment(address, alignment);
  if (address + bytes > shared.size()) throw Fault("an address past the end of shared memory");
  return shared.data() + address;
}

char* Block::spoil(std::uint64_t address, std::size_t bytes, std::size_t alignment) {
  const auto overlaps = [&](Range read) {
    return read.begin < address + bytes && address < read.end;
  };
  for (const Warp& warp : warps) {
    for (const std::vector<Range>& reads : warp.product_reads.committed) {
      if (std::ranges::any_of(reads, overlaps))
        throw Fault("a copy onto a running wgmma's operand");
    }
  }
  return static_cast<char*>(std::memset(shared_at(address, bytes, alignment), kSpoiled, bytes));
}

char* global_at(std::uint64_t address, std::size_t alignment) {
  check_alignment(address, alignment);
  return reinterpret_cast<char*>(address);
}

Kernel::Kernel(Function function) : function_(std::move(function)) {
  for (const Instruction& each : function_.instructions) actions_.push_back(action_of(each));
}

void Kernel::run(const Launch& launch) const {
  struct alignas(64) Line {
    std::array<char, 64> bytes;
  };
  std::vector<Line> parameters(function_.parameter_bytes / sizeof(Line) + 1);
  std::memcpy(parameters.data(), launch.parameters, function_.parameter_bytes);

  Cluster cluster{.blocks = std::vector<Block>(launch.cluster), .barrier = {}};
  for (int first = 0; first < launch.blocks; first += launch.cluster) {
    cluster.barrier = {};
    for (int rank = 0; rank < launch.cluster; ++rank) {
      cluster.blocks[rank].cluster = &cluster;
      start(cluster.blocks[rank], first + rank, launch, parameters.data());
    }
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (Block& block : cluster.blocks) {
        for (Warp& warp : block.warps) has_moved |= advance(warp);
      }
    }
    for (const Block& block : cluster.blocks) {
      for (const Warp& warp : block.warps) {
        if (warp.paths.empty()) continue;
        throw Fault("a deadlock: warp " + std::to_string(warp.index) + " waits at " +
                    function_.instructions[warp.paths[0].next].text);
      }
    }
  }
}

void Kernel::start(Block& block, int index, const Launch& launch, const void* parameters) const {
  const std::size_t dynamic_start =
      (function_.static_shared_bytes + kSharedAlignment - 1) / kSharedAlignment * kSharedAlignment;
  block.shared.assign(dynamic_start + launch.dynamic_shared_bytes, static_cast<char>(kSpoiled));
  block.named_barriers = {};
  block.barriers.clear();
  block.warps.resize(launch.threads / kWarpSize);
  for (int warp_index = 0; Warp & warp : block.warps) {
    warp = {.block = &block,
            .index = warp_index++,
            .registers = std::move(warp.registers),
            .paths = {{0, ~0U}},
            .alive = ~0U};
    warp.registers.resize(function_.registers);
    for (const auto& [number, value] : function_.constants) warp[number].fill(value);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp[Function::kThreadIndex][lane] = warp.index * kWarpSize + lane;
    }
    warp[Function::kBlockIndex].fill(index);
    warp[Function::kBlockCount].fill(launch.blocks);
    warp[Function::kParameters].fill(reinterpret_cast<std::uintptr_t>(parameters));
    warp[Function::kDynamicShared].fill(dynamic_start);
  }
}

// Gives each path a turn, and says whether any moved.
bool Kernel::advance(Warp& warp) const {
  bool has_moved = false;
  for (const Warp::Path path : std::exchange(warp.paths, {})) has_moved |= follow(warp, path);
  return has_moved;
}

bool Kernel::follow(Warp& warp, Warp::Path path) const {
  for (bool has_moved = false;; has_moved = true) {
    const Instruction& instruction = function_.instructions[path.next];
    const Action& action = actions_[path.next];
    const Lanes lanes = guarded(warp, instruction, path.lanes);
    Step step = Step::done;
    if (instruction.target >= 0 && lanes == path.lanes) {
      path.next = instruction.target;
      continue;
    }
    if (!action) {  // these lanes branch off, or end
      if (instruction.target < 0) warp.alive &= ~lanes;
      if (instruction.target >= 0 && lanes != 0) park(warp, {instruction.target, lanes});
      if ((path.lanes &= ~lanes) == 0) return true;
    } else if (action.is_collective && path.lanes != warp.alive) {
      step = Step::must_wait;
    } else if (lanes != 0) {
      step = perform(action, instruction, warp, lanes);
    }
    if (step != Step::must_wait) ++path.next;
    if (step == Step::done) continue;
    const std::size_t paths = warp.paths.size();
    park(warp, path);
    return has_moved || step == Step::done_and_yields || warp.paths.size() == paths;
  }
}

}  // namespace tilewright::emulator
