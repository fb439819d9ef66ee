#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "runtime/machine.h"

namespace tilewright::cli {
namespace {

int run_gpus(const Shared& shared) {
  const Store store(shared.database, Store::Access::consult);
  const std::vector<Gpu> local = local_gpus();
  Table table({{"gpu"}, {"target"}, {"SMs", true}, {"shared KB", true}, {"device", true}});
  for (const Gpu& gpu : known_gpus(store, shipped_winners())) {
    const auto ordinal = std::ranges::find(local, gpu) - local.begin();
    const bool is_local = ordinal < std::ssize(local);
    if (shared.json) {
      print_json({{"gpu", gpu.name},
                  {"target", gpu.target()},
                  {"sm_count", gpu.sm_count},
                  {"shared_bytes", gpu.shared_bytes},
                  {"device", is_local ? nlohmann::ordered_json(ordinal) : nullptr}});
    }
    table.add_row({gpu.name, gpu.target(), fmt::format("{}", gpu.sm_count),
                   fmt::format("{}", gpu.shared_bytes / 1024),
                   is_local ? fmt::format("{}", ordinal) : "not here"});
  }
  if (!shared.json) table.print();
  return kDone;
}

}  // namespace

void add_gpus_command(CommandLine& command_line) {
  command_line.add("gpus", "List the GPUs of this machine, the store and the shipped winners")
      .json_flag()
      .action(run_gpus);
}

}  // namespace tilewright::cli
