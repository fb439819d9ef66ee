#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/rig.h"
#include "core/log.h"
#include "cuda/driver.h"
#include "runtime/problem_text.h"
#include "tuner/tuner.h"

namespace tilewright::cli {
namespace {

using tuner::Result;
using tuner::Verdict;

struct TuneArguments {
  std::vector<std::string> words;
  tuner::Options options;
  int evaluations = static_cast<int>(options.most_trials);
  int device = 0;
  bool no_shipped = false;
  bool wanted = false;
  std::string shard;
};

// Shard N is shard 0, so that both 0 to N-1 and 1 to N cover a suite.
std::vector<Workload> take_shard(const std::vector<Workload>& workloads, const std::string& shard) {
  if (shard.empty()) return workloads;
  std::size_t index = 0;
  std::size_t count = 0;
  const char* const end = shard.data() + shard.size();
  const auto first = std::from_chars(shard.data(), end, index);
  const bool is_fraction = first.ec == std::errc{} && *first.ptr == '/' &&
                           std::from_chars(first.ptr + 1, end, count).ptr == end;
  if (!is_fraction || count == 0 || index > count) {
    throw Error(ErrorKind::usage, "--shard takes I/N with I at most N, such as 2/8, and not '{}'",
                shard);
  }
  std::vector<Workload> taken;
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    if (i % count == index % count) taken.push_back(workloads[i]);
  }
  return taken;
}

// A line for each workload, and on a terminal a counter within it.
class ProgressOnStderr final : public tuner::Progress {
 public:
  void planned(std::size_t workloads, std::size_t trials, double seconds) override {
    workloads_ = workloads;
    if (seconds == 0) return;
    logger().info("{} configs to time on {} workload{}: about {:.0f} s, once they are compiled",
                  trials, workloads, workloads == 1 ? "" : "s", std::max(1.0, seconds));
  }

  void screened(const Workload& workload, std::size_t done, std::size_t of) override {
    if (!is_live_) return;
    fmt::print(stderr, "\033[K[{}/{}] {}: config {} of {}\r", finished_ + 1, workloads_,
               workload.name, done, of);
  }

  void finished(const Result& result) override {
    if (is_live_) std::fputs("\033[K", stderr);
    const std::string name =
        fmt::format("[{}/{}] {}", ++finished_, workloads_, result.workload.name);
    if (result.verdict == Verdict::reused) return;
    if (result.error) {
      logger().error("{}: {}", name, result.error->what());
    } else if (result.verdict == Verdict::out_of_time) {
      logger().warn("{}: not tuned, as the budget is spent", name);
    } else if (result.winner) {
      logger().info("{}: {} after {:.1f} s", name, format_duration(result.winner->median_ms()),
                    result.seconds);
      warn_of_disturbance(*result.winner);
    }
    warn_of_failures(name, result);
  }

 private:
  // One example of each kind; `export --all` has the rest.
  static void warn_of_failures(const std::string& name, const Result& result) {
    std::map<Status, std::vector<const Record*>> kinds;
    for (const Record& record : result.failures) kinds[record.status].push_back(&record);
    for (const auto& [status, records] : kinds) {
      logger().warn("{}: {}{}", name, describe_failure(*records.front()),
                    records.size() == 1 ? "" : fmt::format(" (and {} more)", records.size() - 1));
    }
    if (result.quarantined == 0) return;
    logger().warn("{}: left out {} configs after crashes or hangs; --exhaustive tries them", name,
                  result.quarantined);
  }

  bool is_live_ = isatty(STDERR_FILENO) != 0 && logger().level() == spdlog::level::info;
  std::size_t workloads_ = 0;
  std::size_t finished_ = 0;
};

std::optional<BaselineTime> rival_of(const Record& winner) {
  return winner.final ? winner.final->fastest_baseline : std::nullopt;
}

void print_table(const std::vector<Result>& results) {
  Table table({{"workload"},
               {"time", true},
               {"PyTorch"},
               {"speed", true},
               {"tried", true},
               {"failed", true},
               {"state"},
               {"winner"}});
  for (const Result& result : results) {
    const std::optional<Record>& winner = result.winner;
    const std::optional<BaselineTime> rival = winner ? rival_of(*winner) : std::nullopt;
    table.add_row(
        {result.workload.name, winner ? format_duration(winner->median_ms()) : "",
         rival ? fmt::format("{} {}", rival->name, format_duration(rival->median_ms)) : "",
         rival && winner ? fmt::format("{:.2f}x", rival->median_ms / winner->median_ms()) : "",
         fmt::format("{}/{}", result.tried, result.legal), std::to_string(result.failures.size()),
         std::string(name_of(result.verdict)), winner ? winner->config.key() : ""});
  }
  table.print();
  const auto losses = std::ranges::count_if(
      results, [](const Result& each) { return each.winner && each.winner->faster_baseline(); });
  if (losses != 0) {
    logger().info("PyTorch's own kernel is faster on {} of {} workloads", losses, results.size());
  }
}

nlohmann::ordered_json to_json(const Result& result) {
  nlohmann::ordered_json row{{"name", result.workload.name},
                             {"problem", result.workload.problem.key()},
                             {"state", name_of(result.verdict)},
                             {"legal", result.legal},
                             {"tried", result.tried},
                             {"failed", result.failures.size()},
                             {"seconds", result.seconds}};
  if (result.winner) {
    row["template"] = result.winner->config.template_name;
    row["config"] = result.winner->config.parameters;
    row["lat_ms"] = result.winner->median_ms();
    if (const std::optional<BaselineTime> rival = rival_of(*result.winner)) {
      row["baseline"] = {{"name", rival->name}, {"lat_ms", rival->median_ms}};
    }
  }
  if (result.error) row["error"] = result.error->what();
  return row;
}

// What programs ran on this kind of GPU without a winner.
NamedSuite read_wanted(const Shared& shared, int device) {
  NamedSuite wanted{"wanted", {}};
  const Gpu gpu = cuda::describe_device(device);
  for (const std::string& key : Store(shared.database, Store::Access::read).wanted(gpu)) {
    try {
      wanted.suite.workloads.push_back(workload_of(parse_problem(key)));
    } catch (const Error& error) {
      logger().warn("leaving out the wanted problem '{}': {}", key, error.what());
    }
  }
  if (wanted.suite.workloads.empty()) logger().info("no problem is wanted on {}", gpu.name);
  return wanted;
}

std::vector<NamedSuite> suites_to_tune(const TuneArguments& arguments, const Shared& shared) {
  if (arguments.words.empty() && !arguments.wanted) {
    throw Error(ErrorKind::usage, "give a suite, an op and its key=value pairs, or --wanted");
  }
  std::vector<NamedSuite> suites;
  if (!arguments.words.empty()) suites = read_suites(arguments.words);
  if (arguments.wanted) suites.push_back(read_wanted(shared, arguments.device));
  return suites;
}

int run_tune(const TuneArguments& arguments, const Shared& shared) {
  const std::vector<NamedSuite> suites = suites_to_tune(arguments, shared);
  const std::vector<Workload> workloads = take_shard(workloads_of(suites), arguments.shard);
  tuner::Options options = arguments.options;
  tuner::require_template(workloads, options.template_name);
  if (arguments.evaluations == 0) throw Error(ErrorKind::usage, "--evals must be at least 1");
  options.most_trials = arguments.evaluations;

  Rig rig(arguments.device);
  Store store(shared.database, Store::Access::write);
  ProgressOnStderr progress;
  const std::vector<Result> results =
      tuner::tune(workloads, options, rig.trials(), store,
                  arguments.no_shipped ? nullptr : &shipped_winners(), progress);
  for (const Result& result : results) {
    if (result.winner) store.remove_wanted(result.workload.problem, rig.trials().info().gpu);
  }

  if (shared.json) {
    nlohmann::ordered_json rows = nlohmann::ordered_json::array();
    for (const Result& result : results) rows.push_back(to_json(result));
    print_json({{"gpu", rig.trials().info().gpu.name}, {"workloads", rows}});
  } else {
    print_table(results);
  }
  const bool has_refused = std::ranges::any_of(
      suites, [](const NamedSuite& each) { return !each.suite.errors.empty(); });
  const bool has_failed = std::ranges::count(results, Verdict::failed, &Result::verdict) != 0;
  return has_refused || has_failed ? kFailed : kDone;
}

}  // namespace

void add_tune_command(CommandLine& command_line) {
  const auto arguments = std::make_shared<TuneArguments>();
  tuner::Options& options = arguments->options;
  command_line.add("tune", "Find and store the fastest config of each workload on this GPU")
      .optional_words("workloads", arguments->words, "SUITE... | OP key=value...")
      .option("--device", "N", arguments->device, "The GPU to use, from 0")
      .option("--budget", "SECONDS", options.budget_seconds, "Keep the whole run to this time")
      .option("--template", "NAME", options.template_name, "Search this template alone")
      .option("--evals", "N", arguments->evaluations, "Time at most N configs a workload (200)")
      .flag("--exhaustive", options.is_exhaustive, "Time every config with care, at full size")
      .flag("--force", options.is_forced, "Time again what earlier runs have timed")
      .flag("--no-shipped", arguments->no_shipped, "Take no hints from the shipped winners")
      .flag("--wanted", arguments->wanted, "Tune what programs have run here without a winner")
      .option("--shard", "I/N", arguments->shard, "Tune every Nth workload, for job I of N")
      .json_flag()
      .action([arguments](const Shared& shared) { return run_tune(*arguments, shared); });
}

}  // namespace tilewright::cli
