#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/log.h"
#include "ops/registry.h"
#include "runtime/catalog.h"
#include "runtime/gpu_names.h"
#include "runtime/machine.h"

namespace tilewright::cli {
namespace {

using Json = nlohmann::ordered_json;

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
  return known.empty() ? gpu_for_target("sm_80") : known.front();
}

Gpu choose_gpu(const Options& options, const Suite& suite, const Store& store,
               const Catalog& catalog) {
  if (!options.gpu.empty()) return resolve_gpu(options.gpu, known_gpus(store, shipped_winners()));
  if (std::optional<Gpu> local = local_gpu()) return *local;
  Gpu gpu = stand_in_gpu(suite, catalog, store);
  logger().info("there is no GPU here, so this answers for {}; --gpu names another", gpu.name);
  return gpu;
}

Json describe_source(const Answer& answer) {
  if (!answer.from) return nullptr;
  const Record& winner = *answer.from;
  Json from{{"source", answer.is_shipped ? "shipped" : "store"},
            {"gpu", winner.gpu.name},
            {"name", winner.workload.name},
            {"problem", winner.workload.problem.key()},
            {"lat_ms", winner.median_ms()},
            {"ts", winner.timestamp}};
  if (const auto baseline = winner.faster_baseline()) {
    from["faster_baseline"] = {{"name", baseline->name}, {"lat_ms", baseline->median_ms}};
  }
  return from;
}

Json describe(const Answer& answer, const Problem& problem, const Gpu& gpu) {
  return {{"origin", name_of(answer.origin)},
          {"stale", answer.stale.names()},
          {"template", answer.config.template_name},
          {"config", answer.config.parameters},
          {"precision", find_op(problem.op).precision(answer.config)},
          // Another problem's time, or another GPU's, says little of this one.
          {"lat_ms", answer.origin == Origin::exact ? Json(answer.from->median_ms()) : Json()},
          {"from", describe_source(answer)},
          {"gpu", gpu.name},
          {"problem", problem.key()}};
}

int run_query(const Options& options, const Shared& shared) {
  const Suite suite = read_workloads(options.words);
  const Store store(shared.database, Store::Access::read);
  const Catalog catalog(&store, &shipped_winners(), loaded_toolchain());
  const Gpu gpu = choose_gpu(options, suite, store, catalog);
  return for_each_workload(suite, [&](const Workload& workload) {
    print_json(describe(catalog.query(workload.problem, gpu), workload.problem, gpu));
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
