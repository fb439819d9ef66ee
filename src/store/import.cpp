// An import commits hidden batches, each too short to keep a reader waiting, and then publishes
// them with one small write.

#include <algorithm>
#include <future>
#include <utility>

#include "core/log.h"
#include "store/database.h"
#include "store/spool.h"
#include "store/store.h"
#include "store/tables.h"

namespace tilewright {
namespace {

constexpr std::size_t kBatchBytes = std::size_t{12} << 20;
constexpr std::size_t kBatchRows = 10'000;
constexpr std::size_t kSpoolFileBytes = 250'000'000;
constexpr std::size_t kSpoolMemoryBytes = std::size_t{20} << 20;

Spool read_spool(const Database& database, const Store::RowSource& next, std::size_t most_bytes) {
  Spool spool(database.path());
  while (spool.file_bytes() < most_bytes && spool.memory_bytes() < kSpoolMemoryBytes) {
    std::optional<Row> row = next();
    if (!row) break;
    spool.add(Entry(std::move(*row)));
  }
  return spool;
}

std::int64_t write_spool(const Database& database, Spool spool, std::int64_t import) {
  std::int64_t added = 0;
  Entry entry;
  for (spool.sort(); spool.has_more();) {
    let_others_in();
    Transaction transaction(database);
    Inserter inserter(database, import);
    for (std::size_t rows = 0, bytes = 0;
         spool.has_more() && rows < kBatchRows && bytes < kBatchBytes; ++rows) {
      bytes += spool.take(entry);
      if (inserter.add(entry)) ++added;
    }
    transaction.commit();
  }
  return added;
}

// Needs the BulkLock, under which whatever is hidden belongs to no living import.
void discard_hidden(const Database& database) {
  Statement discard(database, R"(
    DELETE FROM records WHERE position IN (
      SELECT position FROM records
      WHERE import > 0 AND import > (SELECT published FROM imports) LIMIT ?))");
  if (discard.with(std::int64_t{kBatchRows}).run() == 0) return;
  do {
    let_others_in();
  } while (discard.with(std::int64_t{kBatchRows}).run() > 0);
  drop_empty_subjects(database);
}

Store::Imported write_hidden(const Database& database, const Store::RowSource& next,
                             std::int64_t import) {
  Store::Imported imported;
  Spool spool = read_spool(database, next, kBatchBytes);
  for (std::size_t bytes = 0; spool.size() > 0;) {
    bytes += spool.file_bytes();
    imported.read += std::ssize(spool);
    std::future<std::int64_t> added =
        std::async(std::launch::async, write_spool, std::cref(database), std::move(spool), import);
    // Each spool may touch every page of the indexes, so spools grow as those do.
    spool = read_spool(database, next, std::clamp(bytes / 2, kBatchBytes, kSpoolFileBytes));
    imported.added += added.get();
  }
  return imported;
}

}  // namespace

Store::Imported Store::import_rows(const RowSource& next) {
  const Database& database = writer();
  const BulkLock lock(path_, lock_wait_);
  discard_hidden(database);

  bool has_ended = false;
  const RowSource until_end = [&] {
    std::optional<Row> row = has_ended ? std::nullopt : next();
    has_ended = !row;
    return row;
  };
  try {
    const std::int64_t import = database.integer("SELECT published + 1 FROM imports");
    const Imported imported = write_hidden(database, until_end, import);
    if (imported.added > 0)
      Statement(database, "UPDATE imports SET published = ?").with(import).run();
    return imported;
  } catch (...) {
    try {
      discard_hidden(database);
    } catch (const Error& error) {
      logger().debug("the next import will clear this one's hidden rows: {}", error.what());
    }
    throw;
  }
}

Store::Imported Store::import(const std::function<std::optional<Record>()>& next) {
  return import_rows([&]() -> std::optional<Row> {
    const std::optional<Record> record = next();
    if (!record) return std::nullopt;
    return read_row(format_row(*record));
  });
}

}  // namespace tilewright
