// Walks over the whole store. They read a page at a time and hold no lock in between.

#include <utility>

#include "store/database.h"
#include "store/store.h"
#include "store/tables.h"

namespace tilewright {
namespace {

constexpr std::size_t kPageBytes = std::size_t{2} << 20;
constexpr std::size_t kPruneBatch = 5'000;

struct Subject {
  std::int64_t id = 0;
  std::string problem;
  Gpu gpu{.name = "", .arch = -1};  // before every real one
};

struct StoredRow {
  std::int64_t position = 0;
  std::string timestamp;
  std::string id;
  std::string json;
  bool has_won = false;    // some final
  bool is_winner = false;  // now
};

class Walk {
 public:
  using Visitor = std::function<void(const StoredRow&)>;

  Walk(const Database& database, const Store::Selection& selection)
      : selection_(selection),
        last_import_(database.integer("SELECT published FROM imports")),
        next_subject_(database, R"(
          SELECT id, problem, gpu, arch, sm_count, shared_bytes FROM subjects
          WHERE (problem, gpu, arch, sm_count) > (?, ?, ?, ?)
          ORDER BY problem, gpu, arch, sm_count LIMIT 1)"),
        winner_(database, R"(
          SELECT position FROM records WHERE subject = ? AND import <= ? AND won_us IS NOT NULL
          ORDER BY won_us DESC, id LIMIT 1)"),
        host_twin_(database, R"(
          SELECT position FROM records WHERE subject = ? AND import <= ? AND timing = 'host'
            AND kernel = (SELECT kernel FROM records WHERE position = ?)
          ORDER BY ts DESC, id LIMIT 1)"),
        one_row_(database,
                 "SELECT position, ts, id, json, won_us IS NOT NULL FROM records "
                 "WHERE position = ?"),
        page_(database, R"(
          SELECT position, ts, id, json, won_us IS NOT NULL FROM records
          WHERE subject = ?1 AND (ts, id) > (?2, ?3) AND import <= ?4
            AND (?5 IS NULL OR timing = ?5)
          ORDER BY ts, id)") {}

  void run(const Visitor& visit) {
    for (Subject subject; advance(subject);) {
      if (selection_.accepts && !selection_.accepts(subject.problem, subject.gpu)) continue;
      const std::optional<std::int64_t> winner = winner_of(subject);
      if (selection_.only_winners) {
        if (winner) visit_page(one_row_.with(*winner), winner, visit);
      } else {
        visit_all(subject, winner, visit);
      }
    }
  }

 private:
  bool advance(Subject& subject) {
    Statement& found = next_subject_.with(subject.problem, subject.gpu.name, subject.gpu.arch,
                                          subject.gpu.sm_count);
    if (!found.next()) return false;
    subject = {found.integer(0), found.text(1), read_gpu(found, 2)};
    found.reset();
    return true;
  }

  std::optional<std::int64_t> winner_of(const Subject& subject) {
    const auto winner = winner_.with(subject.id, last_import_).first_integer();
    if (!winner || selection_.timing != Timing::host) return winner;
    return host_twin_.with(subject.id, last_import_, winner).first_integer();
  }

  void visit_all(const Subject& subject, std::optional<std::int64_t> winner, const Visitor& visit) {
    std::optional<std::string_view> timing;
    if (selection_.timing) timing = name_of(*selection_.timing);
    for (std::optional<StoredRow> last = StoredRow{}; last;) {
      page_.with(subject.id, last->timestamp, last->id, last_import_, timing);
      last = visit_page(page_, winner, visit);
    }
  }

  // Returns the last row if the page was full, so that more may follow.
  static std::optional<StoredRow> visit_page(Statement& rows, std::optional<std::int64_t> winner,
                                             const Visitor& visit) {
    std::vector<StoredRow> page;
    std::size_t bytes = 0;
    while (bytes < kPageBytes && rows.next()) {
      page.push_back({rows.integer(0), rows.text(1), rows.text(2), rows.text(3),
                      rows.integer(4) != 0, rows.integer(0) == winner});
      bytes += page.back().json.size();
    }
    rows.reset();
    for (const StoredRow& row : page) visit(row);
    return bytes < kPageBytes ? std::nullopt : std::optional(std::move(page.back()));
  }

  const Store::Selection& selection_;
  std::int64_t last_import_;  // one that is published during the walk stays wholly unseen
  Statement next_subject_;
  Statement winner_;
  Statement host_twin_;
  Statement one_row_;
  Statement page_;
};

void erase(const Database& database, const std::vector<std::int64_t>& positions) {
  Transaction transaction(database);
  Statement erase_one(database, "DELETE FROM records WHERE position = ?");
  for (const std::int64_t position : positions) erase_one.with(position).run();
  transaction.commit();
}

}  // namespace

void Store::scan(const Selection& selection,
                 const std::function<void(const std::string& row, bool is_winner)>& visit) const {
  const Database* database = reader();
  if (database == nullptr) return;
  Walk(*database, selection).run([&](const StoredRow& row) {
    if (row.is_winner == row.has_won) {
      visit(row.json, row.is_winner);
    } else {
      visit(format_row(parse_row(row.json), row.is_winner), row.is_winner);
    }
  });
}

std::int64_t Store::prune(const std::function<bool(const Row&)>& is_unwanted) {
  const Database& database = writer();
  // Positions are reused, so no one else may delete between our reading one and deleting it.
  const BulkLock lock(path_, lock_wait_);
  std::int64_t count = 0;
  std::vector<std::int64_t> batch;
  const Selection everything;
  Walk(database, everything).run([&](const StoredRow& row) {
    if (row.is_winner || !is_unwanted(read_row(row.json))) return;
    ++count;
    batch.push_back(row.position);
    if (batch.size() == kPruneBatch) erase(database, std::exchange(batch, {}));
  });
  erase(database, batch);
  drop_empty_subjects(database);
  return count;
}

}  // namespace tilewright
