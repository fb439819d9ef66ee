#include "store/feed.h"

#include <utility>

namespace tilewright {

Feed::Feed(const std::filesystem::path& path, std::chrono::milliseconds lock_wait)
    : database_(path, Database::IfAbsent::fail, lock_wait) {}

std::string Feed::identity() const {
  Statement found(database_, "SELECT id FROM identity");
  return found.next() ? found.text(0) : "";
}

std::int64_t Feed::revision() const { return database_.integer("PRAGMA data_version"); }

std::string Feed::records_revision() const {
  Statement found(database_, R"(
    SELECT (SELECT published FROM imports) || ' ' || (SELECT count(*) FROM records) || ' ' || id
    FROM records ORDER BY position DESC LIMIT 1)");
  return found.next() ? found.text(0) : "empty";
}

void Feed::new_winners(const std::function<void(const std::string& row)>& visit) {
  struct Winner {
    std::int64_t subject;
    std::string id;
    std::int64_t position;
  };
  std::vector<Winner> fresh;
  // The index has all of these columns, so no record is read. A subject's first is its winner.
  Statement wins(database_, R"(
    SELECT subject, id, position FROM records INDEXED BY records_by_win
    WHERE won_us IS NOT NULL AND import <= (SELECT published FROM imports)
    ORDER BY subject, won_us DESC, id)");
  for (std::int64_t last = -1; wins.next();) {
    const std::int64_t subject = wins.integer(0);
    if (std::exchange(last, subject) == subject || seen_[subject] == wins.text(1)) continue;
    fresh.push_back({subject, wins.text(1), wins.integer(2)});
  }

  Statement read(database_, "SELECT json FROM records WHERE position = ? AND id = ?");
  for (const Winner& winner : fresh) {
    if (!read.with(winner.position, winner.id).next()) continue;  // replaced and pruned since
    const std::string row = read.text(0);
    read.reset();
    visit(row);
    seen_[winner.subject] = winner.id;
  }
}

void Feed::deliver(const std::string& peer, bool from_start, std::size_t batch_bytes,
                   const std::function<void(const std::vector<Sendable>&)>& send) {
  // If the last record sent was pruned, newer ones may stand before its place: start again.
  Statement resume(
      database_, "SELECT position FROM peers JOIN records USING (position, id) WHERE identity = ?");
  std::int64_t position = from_start ? 0 : resume.with(peer).first_integer().value_or(0);
  Statement page(database_, R"(
    SELECT position, id, import <= (SELECT published FROM imports), json FROM records
    WHERE position > ? ORDER BY position)");
  Statement remember(database_, "INSERT OR REPLACE INTO peers VALUES (?, ?, ?)");

  // An unfinished import's rows appear later, so the mark must stay before them.
  bool has_passed_hidden = false;
  for (std::size_t bytes = batch_bytes; bytes >= batch_bytes;) {
    std::vector<Sendable> batch;
    std::optional<std::pair<std::int64_t, std::string>> mark;
    bytes = 0;
    for (page.with(position); bytes < batch_bytes && page.next();) {
      position = page.integer(0);
      Sendable record{page.text(1), page.text(3)};
      bytes += record.row.size();
      const bool is_visible = page.integer(2) != 0;
      has_passed_hidden |= !is_visible;
      if (!has_passed_hidden) mark = {position, record.id};
      if (is_visible) batch.push_back(std::move(record));
    }
    page.reset();
    if (!batch.empty()) send(batch);
    if (mark) remember.with(peer, mark->first, mark->second).run();
  }
}

std::vector<Gpu> Feed::wanting_gpus() const {
  std::vector<Gpu> gpus;
  Statement found(database_, "SELECT DISTINCT gpu, arch, sm_count FROM wanted ORDER BY 1, 2, 3");
  while (found.next()) {
    const auto arch = static_cast<int>(found.integer(1));
    gpus.push_back(
        {found.text(0), arch, static_cast<int>(found.integer(2)), shared_bytes_of_arch(arch)});
  }
  return gpus;
}

std::int64_t Feed::wanted_count() const { return database_.integer("SELECT count(*) FROM wanted"); }

void Feed::remove_wanted(const std::vector<std::string>& problem_keys, const Gpu& gpu) {
  if (problem_keys.empty()) return;
  Transaction transaction(database_);
  Statement remove(database_,
                   "DELETE FROM wanted WHERE (problem, gpu, arch, sm_count) = (?, ?, ?, ?)");
  for (const std::string& key : problem_keys) {
    remove.with(key, gpu.name, gpu.arch, gpu.sm_count).run();
  }
  transaction.commit();
}

}  // namespace tilewright
