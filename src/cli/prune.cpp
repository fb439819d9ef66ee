#include <algorithm>
#include <ctime>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "runtime/machine.h"
#include "store/staleness.h"
#include "store/store.h"

namespace tilewright::cli {
namespace {

struct Options {
  bool stale = false;
  bool foreign = false;
  std::optional<double> older_than_days;
  bool dry_run = false;
};

std::string timestamp_of_days_ago(double days) {
  constexpr double kSecondsPerDay = 86'400;
  const double then = static_cast<double>(std::time(nullptr)) - days * kSecondsPerDay;
  return utc_timestamp(static_cast<std::time_t>(std::max(0.0, then)));
}

int run_prune(const Options& options, const Shared& shared) {
  if (!options.stale && !options.foreign && !options.older_than_days) {
    throw Error(ErrorKind::usage, "say what to prune: --stale, --foreign or --older-than DAYS");
  }
  if (!std::filesystem::exists(shared.database)) {
    throw Error(ErrorKind::storage, "there is no store at '{}'", shared.database.string());
  }
  const Toolchain toolchain = options.stale ? loaded_toolchain() : Toolchain{};
  const std::string cutoff = timestamp_of_days_ago(options.older_than_days.value_or(0));
  const auto is_unwanted = [&](const Row& row) {
    if (options.foreign && row.record) return false;
    if (options.older_than_days && row.summary.timestamp >= cutoff) return false;
    return !options.stale ||
           (row.record && !row.record->is_baseline() && staleness(*row.record, toolchain).any());
  };

  std::int64_t count = 0;
  if (options.dry_run) {
    Store(shared.database, Store::Access::read)
        .scan({}, [&](const std::string& row, bool is_winner) {
          if (!is_winner && is_unwanted(read_row(row))) ++count;
        });
  } else {
    count = Store(shared.database, Store::Access::write).prune(is_unwanted);
  }
  if (shared.json) {
    print_json({{"pruned", count}, {"dry_run", options.dry_run}});
  } else {
    print_line(fmt::format("{} {} records.", options.dry_run ? "Would delete" : "Deleted", count));
  }
  return kDone;
}

}  // namespace

void add_prune_command(CommandLine& command_line) {
  auto options = std::make_shared<Options>();
  command_line.add("prune", "Delete the records that meet every condition given; winners stay")
      .flag("--stale", options->stale, "Taken with another template, NVRTC or driver than here")
      .flag("--foreign", options->foreign, "Imported from other programs")
      .option("--older-than", "DAYS", options->older_than_days, "Taken longer ago than this")
      .flag("--dry-run", options->dry_run, "Count them, and delete nothing")
      .json_flag()
      .action([options](const Shared& shared) { return run_prune(*options, shared); });
}

}  // namespace tilewright::cli
