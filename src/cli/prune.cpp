#include <algorithm>
#include <ctime>
#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cuda/cubin_cache.h"
#include "formats/credibility.h"
#include "runtime/machine.h"
#include "store/staleness.h"
#include "store/store.h"

namespace tilewright::cli {
namespace {

struct Options {
  bool stale = false;
  bool foreign = false;
  bool invalid = false;
  std::optional<double> older_than_days;
  std::optional<double> cubin_megabytes;
  bool dry_run = false;
};

std::string timestamp_of_days_ago(double days) {
  constexpr double kSecondsPerDay = 86'400;
  const double then = static_cast<double>(std::time(nullptr)) - days * kSecondsPerDay;
  return utc_timestamp(static_cast<std::time_t>(std::max(0.0, then)));
}

std::int64_t prune_records(const Options& options, const Shared& shared) {
  if (!std::filesystem::exists(shared.database)) {
    throw Error(ErrorKind::storage, "there is no store at '{}'", shared.database.string());
  }
  const Toolchain toolchain = options.stale ? loaded_toolchain() : Toolchain{};
  const std::string cutoff = timestamp_of_days_ago(options.older_than_days.value_or(0));
  const Horizon horizon;
  const auto is_unwanted = [&](const Row& row) {
    if (options.invalid && !why_incredible(row, horizon)) return false;
    if (options.foreign && row.record) return false;
    if (options.older_than_days && row.summary.timestamp >= cutoff) return false;
    return !options.stale ||
           (row.record && !row.record->is_baseline() && staleness(*row.record, toolchain).any());
  };

  std::int64_t count = 0;
  if (options.dry_run) {
    const auto on_damage = [&](const std::string& /*message*/) {
      count += options.invalid ? 1 : 0;
    };
    Store(shared.database, Store::Access::read)
        .scan({.on_damage = on_damage}, [&](const std::string& row, bool is_winner) {
          if (!is_winner && is_unwanted(read_row(row))) ++count;
        });
  } else {
    count = Store(shared.database, Store::Access::write).prune(is_unwanted, options.invalid);
  }
  return count;
}

int run_prune(const Options& options, const Shared& shared) {
  const bool prunes_records =
      options.stale || options.foreign || options.invalid || options.older_than_days;
  if (!prunes_records && !options.cubin_megabytes) {
    throw Error(
        ErrorKind::usage,
        "say what to prune: --stale, --foreign, --invalid, --older-than DAYS or --cubins MB");
  }
  const char* const verb = options.dry_run ? "Would delete" : "Deleted";
  const std::int64_t records = prunes_records ? prune_records(options, shared) : 0;
  nlohmann::ordered_json json{{"pruned", records}, {"dry_run", options.dry_run}};
  if (prunes_records && !shared.json) print_line(fmt::format("{} {} records.", verb, records));
  if (options.cubin_megabytes) {
    constexpr double kAnySize = 1e18;
    const auto most_bytes =
        static_cast<std::uintmax_t>(std::min(kAnySize, 1e6 * *options.cubin_megabytes));
    const auto [files, bytes] = cuda::CubinCache().prune(most_bytes, options.dry_run);
    json.update({{"cubins", files}, {"cubin_bytes", bytes}});
    if (!shared.json) {
      print_line(
          fmt::format("{} {} cubins, {:.1f} MB.", verb, files, static_cast<double>(bytes) / 1e6));
    }
  }
  if (shared.json) print_json(json);
  return kDone;
}

}  // namespace

void add_prune_command(CommandLine& command_line) {
  auto options = std::make_shared<Options>();
  command_line.add("prune", "Delete the records that meet every condition given; winners stay")
      .flag("--stale", options->stale, "Taken with another template, NVRTC or driver than here")
      .flag("--foreign", options->foreign, "Imported from other programs")
      .flag("--invalid", options->invalid,
            "Damaged, dated past tomorrow, or with an impossible time")
      .option("--older-than", "DAYS", options->older_than_days, "Taken longer ago than this")
      .option("--cubins", "MB", options->cubin_megabytes,
              "Cut the cubin cache to this size, least recently used first")
      .flag("--dry-run", options->dry_run, "Count them, and delete nothing")
      .json_flag()
      .action([options](const Shared& shared) { return run_prune(*options, shared); });
}

}  // namespace tilewright::cli
