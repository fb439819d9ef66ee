#include <algorithm>
#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/row_filter.h"
#include "core/log.h"
#include "runtime/shipped.h"

namespace tilewright::cli {
namespace {

struct Options {
  bool all = false;
  bool shipped = false;
  RowFilter filter;
};

bool has_failed_since(const Store& store, const Record& winner) {
  return std::ranges::any_of(
      store.kin_failures(winner.workload.problem), [&](const Record& failure) {
        return failure.workload.problem == winner.workload.problem &&
               failure.gpu.is_same_kind(winner.gpu) && failure.config == winner.config &&
               failure.timestamp >= winner.timestamp;
      });
}

// Readers would average two winners of one problem, so the user's own stands for both.
std::int64_t print_shipped(const Store& store, const Store::Selection& selection) {
  std::int64_t count = 0;
  for (const Record& record : shipped_winners().records()) {
    const Row row = row_of(record);
    if (!is_selected(selection, row.summary) || store.winner(record.workload.problem, record.gpu) ||
        has_failed_since(store, record)) {
      continue;
    }
    print_line(row.text);
    ++count;
  }
  return count;
}

std::string_view advice(const Options& options, const Store::Selection& selection) {
  if (selection.timing == Timing::host) return "`bench --timing host` measures host times";
  if (options.filter.names_gpu_or_suite())
    return "no row matches --gpu and --suite; `gpus` lists the GPUs with results";
  if (options.all) return "`tune` and `import` add records";
  return options.shipped ? "--all also writes imported rows"
                         : "--shipped adds the shipped winners, and --all imported rows";
}

int run_export(Options& options, const Shared& shared) {
  const Store::Selection selection = options.filter.selection(!options.all);
  const Store store(shared.database, Store::Access::read);
  std::int64_t count = 0;
  store.scan(selection, [&](const std::string& row, bool /*is_winner*/) {
    print_line(row);
    ++count;
  });
  if (options.shipped) count += print_shipped(store, selection);
  if (count == 0) {
    logger().warn("nothing to export from '{}': {}", shared.database.string(),
                  advice(options, selection));
  }
  return kDone;
}

}  // namespace

void add_export_command(CommandLine& command_line) {
  auto options = std::make_shared<Options>();
  Command command = command_line.add("export", "Write the store's winners as JSONL");
  command.flag("--all", options->all, "Every record: losers, failures and imported rows too")
      .flag("--shipped", options->shipped, "Add the shipped winners where the store has none")
      .json_flag();
  options->filter.declare(command);
  command.action([options](const Shared& shared) { return run_export(*options, shared); });
}

}  // namespace tilewright::cli
