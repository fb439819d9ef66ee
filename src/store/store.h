#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/record.h"
#include "formats/row.h"

namespace tilewright {

class Database;

// TILEWRIGHT_DB, else tuning.db in cache_folder().
std::filesystem::path default_store_path();

// What a store has to say to a query about one problem on one kind of GPU.
struct Standing {
  Problem problem;
  Gpu gpu;
  // The winner, if there is one; then the newest check of each config whose newest check failed.
  std::vector<Record> records{};
};

// Every record, in one SQLite file that processes can share. A write is on disk when it returns.
// Failures throw ErrorKind::storage. One thread at a time may use a Store.
class Store {
 public:
  enum class Access : std::uint8_t {
    read,     // creates nothing: an absent file is an empty store
    consult,  // the same, but one that this user cannot get at costs only a warning
    write,    // creates the file and its folder
  };

  static constexpr std::chrono::milliseconds kDefaultLockWait{30'000};

  // Refuses, untouched, a file that is no tilewright database or has a newer schema.
  Store(const std::filesystem::path& path, Access access,
        std::chrono::milliseconds lock_wait = kDefaultLockWait);
  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  ~Store();

  // Adding a record twice keeps one. Several are added together or not at all, with one sync.
  void add(const Record& record);
  void add(const std::vector<Record>& records);

  // Adds the records of one race, baselines included, and makes records[winner] its problem's
  // winner on its GPU: a correct, device-timed config. Returns the winner as stored.
  Record add_final(std::vector<Record> records, std::size_t winner,
                   std::optional<double> before_ms = {});

  // Oldest first; failures, baselines and stale records included. This and the next four leave out
  // a damaged record, with a warning, and one with an impossible time.
  [[nodiscard]] std::vector<Record> records(const Problem& problem, const Gpu& gpu) const;

  // What a tuning can reuse: each config's newest device-timed record, failures included, among
  // those taken under the workload's conditions with this toolchain and today's template.
  [[nodiscard]] std::vector<Record> fresh_records(const Workload& workload, const Gpu& gpu,
                                                  const Toolchain& toolchain) const;

  // The record that won the newest final, unless its config has failed a check since. It may be
  // stale: see staleness().
  [[nodiscard]] std::optional<Record> winner(const Problem& problem, const Gpu& gpu) const;

  // On every GPU, for every problem of this one's kin: see Op::kin.
  [[nodiscard]] std::vector<Record> kin_winners(const Problem& problem) const;

  // For the same, the newest check of each config whose newest check failed.
  [[nodiscard]] std::vector<Record> kin_failures(const Problem& problem) const;

  // Those with records, by name.
  [[nodiscard]] std::vector<Gpu> gpus() const;

  struct Selection {
    bool only_winners = false;
    // With Timing::host, a winner is the newest host-timed record of the config that won.
    std::optional<Timing> timing{};
    std::function<bool(const std::string& problem_key, const Gpu&)> accepts{};
    // Told of each damaged row, which is left out. Without it, a scan that met any throws at its
    // end.
    std::function<void(const std::string& message)> on_damage{};
  };
  // Visits rows as format_row() writes them, and foreign ones, in an order that depends only on
  // their content. No lock is held during a visit, so a slow reader keeps no writer waiting.
  void scan(const Selection& selection,
            const std::function<void(const std::string& row, bool is_winner)>& visit) const;

  struct Imported {
    std::int64_t read = 0;
    std::int64_t added = 0;
  };
  // Takes records from `next` until it has none. Readers see all of them or, if anything throws or
  // the process dies, none. A record mends its damaged copy, and then counts as added.
  Imported import(const std::function<std::optional<Record>()>& next);

  // The same for rows. Foreign ones are seen only by scan() and prune(), and never win.
  using RowSource = std::function<std::optional<Row>()>;
  Imported import_rows(const RowSource& next);

  // Deletes the unwanted rows, but never a present winner. Returns how many it deleted.
  // Damaged ones cannot be judged, and stay unless `takes_damaged`.
  std::int64_t prune(const std::function<bool(const Row&)>& is_unwanted,
                     bool takes_damaged = false);

  // Problems that programs ran without a winner. The oldest are dropped beyond kMaxWanted.
  static constexpr std::int64_t kMaxWanted = 2048;
  void add_wanted(const std::vector<Problem>& problems, const Gpu& gpu);
  // Their keys, oldest first.
  [[nodiscard]] std::vector<std::string> wanted(const Gpu& gpu) const;
  void remove_wanted(const Problem& problem, const Gpu& gpu);

 private:
  void open() const;
  void collect_wanted();
  const Database* reader() const;  // null while there is no store to read
  const Database& writer();

  std::filesystem::path path_;
  Access access_;
  std::chrono::milliseconds lock_wait_;
  mutable std::unique_ptr<Database> database_;
  mutable bool is_out_of_reach_ = false;
};

}  // namespace tilewright
