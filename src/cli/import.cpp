#include <memory>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "formats/jsonl.h"
#include "store/store.h"

namespace tilewright::cli {
namespace {

int run_import(const std::vector<std::string>& paths, const Shared& shared) {
  RowFiles files(paths);
  // Read before the store is opened, so that a wrong file does not even create one.
  std::optional<Row> first = files.next();
  std::int64_t foreign = 0;
  const Store::Imported imported = Store(shared.database, Store::Access::write).import_rows([&] {
    std::optional<Row> row = first ? std::exchange(first, std::nullopt) : files.next();
    if (row && !row->record) ++foreign;
    return row;
  });

  if (shared.json) {
    print_json({{"read", imported.read}, {"added", imported.added}, {"foreign", foreign}});
    return kDone;
  }
  print_line(fmt::format("Read {} rows: {} new, {} already there.", imported.read, imported.added,
                         imported.read - imported.added));
  if (foreign > 0) {
    print_line(
        fmt::format("{} are from other programs: see `compare` and `export --all`.", foreign));
  }
  return kDone;
}

}  // namespace

void add_import_command(CommandLine& command_line) {
  auto paths = std::make_shared<std::vector<std::string>>();
  command_line.add("import", "Add rows from JSONL files, all of them or none")
      .words("FILE", *paths, "Exported rows, or others in the published format; - is stdin")
      .json_flag()
      .action([paths](const Shared& shared) { return run_import(*paths, shared); });
}

}  // namespace tilewright::cli
