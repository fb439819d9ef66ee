#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/log.h"
#include "runtime/answer_json.h"
#include "runtime/catalog.h"
#include "runtime/gpu_names.h"
#include "runtime/machine.h"

namespace tilewright::cli {
namespace {

struct Options {
  std::vector<std::string> words;
  std::string gpu;
};

// With no GPU at hand, the most useful answer is for one that has results.
Gpu stand_in_gpu(const Suite& suite, const Catalog& catalog, const Store& store) {
  for (const Workload& workload : suite.workloads) {
    const std::vector<Gpu> tuned = catalog.gpus_of_family(workload.problem);
    if (!tuned.empty()) return tuned.front();
  }
  const std::vector<Gpu> known = known_gpus(store, shipped_winners());
  return known.empty() ? gpu_for_target("sm_80") : resolve_gpu(known.front().name, known);
}

Gpu choose_gpu(const Options& options, const Suite& suite, const Store& store,
               const Catalog& catalog) {
  if (!options.gpu.empty()) return resolve_gpu(options.gpu, known_gpus(store, shipped_winners()));
  if (std::optional<Gpu> local = local_gpu()) return *local;
  Gpu gpu = stand_in_gpu(suite, catalog, store);
  logger().info("there is no GPU here, so this answers for {}; --gpu names another", gpu.name);
  return gpu;
}

int run_query(const Options& options, const Shared& shared) {
  const Suite suite = read_workloads(options.words);
  const Store store(shared.database, Store::Access::consult);
  const Catalog catalog(&store, &shipped_winners(), loaded_toolchain());
  const Gpu gpu = choose_gpu(options, suite, store, catalog);
  return for_each_workload(suite, [&](const Workload& workload) {
    print_json(describe_answer(catalog.query(workload.problem, gpu), workload.problem, gpu));
  });
}

}  // namespace

void add_query_command(CommandLine& command_line) {
  auto options = std::make_shared<Options>();
  command_line.add("query", "Print the best known config as JSON, and how well it is known")
      .workloads(options->words)
      .option("--gpu", "NAME", options->gpu, "A GPU's name, or a target such as sm_89")
      .json_flag()
      .action([options](const Shared& shared) { return run_query(*options, shared); });
}

}  // namespace tilewright::cli
