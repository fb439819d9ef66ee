#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "formats/t4.h"
#include "tuner/search.h"

namespace tilewright::cli {
namespace {

struct ReplayArguments {
  std::vector<std::string> files;
  int evaluations = 200;
  int seed = 0;
};

int run_replay(const ReplayArguments& arguments) {
  if (arguments.files.size() != 1) {
    throw Error(ErrorKind::usage, "replay takes one file, and not {}", arguments.files.size());
  }
  if (arguments.evaluations == 0) throw Error(ErrorKind::usage, "--evals must be at least 1");
  const RecordedSpace space = read_t4(arguments.files.front());
  const tuner::Found found =
      tuner::minimise(space.points, arguments.evaluations, arguments.seed,
                      [&](std::size_t point) { return space.times_ms[point]; });

  nlohmann::ordered_json result{{"evaluated", found.evaluated}, {"best", nullptr}};
  if (found.best) {
    result["best"] = {{"config", space.configs[*found.best]},
                      {"time_ms", space.times_ms[*found.best].value()}};
  }
  print_json(result);
  return kDone;
}

}  // namespace

void add_replay_command(CommandLine& command_line) {
  const auto arguments = std::make_shared<ReplayArguments>();
  command_line.add("replay", "Run the search on a recorded space, with no GPU")
      .words("file", arguments->files, "A T4 results file, plain or gzipped")
      .option("--evals", "N", arguments->evaluations, "How many points it may see (200)")
      .option("--seed", "N", arguments->seed, "The seed of its random start (0)")
      .json_flag()
      .action([arguments](const Shared& /*shared*/) { return run_replay(*arguments); });
}

}  // namespace tilewright::cli
