#include "store/tables.h"

#include <utility>

#include "core/hash.h"
#include "ops/registry.h"

namespace tilewright {

Entry::Entry(Row row)
    : json(std::move(row.text)),
      id(content_hash(json)),
      timestamp(std::move(row.summary.timestamp)),
      problem(std::move(row.summary.problem_key)),
      gpu(std::move(row.summary.gpu)),
      timing(row.summary.timing),
      is_foreign(!row.record) {
  if (is_foreign) return;
  const Record& record = *row.record;
  family = family_key(record.workload.problem);
  if (!record.is_baseline() && record.status == Status::ok) {
    kernel = content_hash(record.template_hash + record.config.key());
  }
  if (record.won && record.final) won_us = record.final->finished_us;
}

std::string family_key(const Problem& problem) {
  if (!is_built_in(problem.op)) return problem.op;
  // An import's rows come in runs of one problem.
  thread_local std::pair<Problem, std::string> last;
  if (last.first != problem) last = {problem, find_op(problem.op).keys().family(problem).key()};
  return last.second;
}

Gpu read_gpu(const Statement& row, int first_column) {
  const auto integer = [&](int offset) {
    return static_cast<int>(row.integer(first_column + offset));
  };
  return {row.text(first_column), integer(1), integer(2), integer(3)};
}

std::int64_t insert(const Database& database, std::span<const Entry> entries, std::int64_t import) {
  Statement find_subject(
      database, "SELECT id FROM subjects WHERE (problem, gpu, arch, sm_count) = (?, ?, ?, ?)");
  Statement add_subject(database,
                        "INSERT INTO subjects (problem, gpu, arch, sm_count, shared_bytes, family) "
                        "VALUES (?, ?, ?, ?, ?, ?)");
  // A record that is added directly must outlive an unfinished import that holds it too.
  Statement add_record(database, R"(
    INSERT INTO records (subject, ts, id, import, timing, is_foreign, kernel, won_us, json)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (subject, ts, id) DO UPDATE SET import = excluded.import
    WHERE excluded.import < import)");

  std::int64_t added = 0;
  for (const Entry& entry : entries) {
    const Gpu& gpu = entry.gpu;
    find_subject.with(entry.problem, gpu.name, gpu.arch, gpu.sm_count);
    std::optional<std::int64_t> subject = find_subject.first_integer();
    if (!subject) {
      add_subject
          .with(entry.problem, gpu.name, gpu.arch, gpu.sm_count, gpu.shared_bytes, entry.family)
          .run();
      subject = find_subject.first_integer();
    }
    added += add_record
                 .with(subject, entry.timestamp, entry.id, import, name_of(entry.timing),
                       entry.is_foreign, entry.kernel, entry.won_us, entry.json)
                 .run();
  }
  return added;
}

void drop_empty_subjects(const Database& database) {
  database.execute(
      "DELETE FROM subjects WHERE NOT EXISTS (SELECT 1 FROM records WHERE subject = subjects.id)");
}

BulkLock::BulkLock(const std::filesystem::path& store, std::chrono::milliseconds wait)
    : file_(std::filesystem::weakly_canonical(store) += "-lock", Database::IfAbsent::create, wait) {
  file_.execute("PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE");
}

}  // namespace tilewright
