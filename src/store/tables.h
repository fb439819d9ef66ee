#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/row.h"
#include "store/database.h"

// What the parts of Store share of the tables in tuning_db/migrations.
namespace tilewright {

// Stands for the import of a record that was added directly, and so is visible at once.
inline constexpr std::int64_t kNoImport = 0;

// A row with the columns that index it, worked out before any lock is taken. Spool lists them too.
struct Entry {
  Entry() = default;
  explicit Entry(Row row);

  std::string json;
  std::string id;
  std::string timestamp;
  std::string problem;
  Gpu gpu;
  Timing timing = Timing::device;
  bool is_foreign = false;
  std::optional<std::string> kernel;
  std::optional<std::int64_t> won_us;
};

// From a Problem::key(), that of its family.
// For a user's op it is only the name: its manifest may be absent, or change which keys are sizes.
std::string family_key(std::string_view problem_key);

// From the columns gpu, arch, sm_count and shared_bytes.
Gpu read_gpu(const Statement& row, int first_column);

// Must not outlive the transaction that it writes in.
class Inserter {
 public:
  Inserter(const Database& database, std::int64_t import);

  // Whether the entry was new, or mended a damaged row.
  bool add(const Entry& entry);

 private:
  std::int64_t subject_of(const Entry& entry);

  std::int64_t import_;
  Statement find_subject_;
  Statement add_subject_;
  Statement add_record_;
  // Entries come in runs of one subject.
  std::optional<std::int64_t> last_subject_;
  std::string last_problem_;
  Gpu last_gpu_;
};

// After records were deleted.
void drop_empty_subjects(const Database& database);

// Lets one import or pruning run at a time. It is a write lock on an empty file beside the store,
// so it works wherever the store's own locks do, and ends with its process.
class BulkLock {
 public:
  BulkLock(const std::filesystem::path& store, std::chrono::milliseconds wait);

 private:
  Database file_;
};

}  // namespace tilewright
