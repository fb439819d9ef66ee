#include "store/tables.h"

#include <algorithm>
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
  if (!record.is_baseline() && record.status == Status::ok) {
    kernel = content_hash(record.template_hash + record.config.key());
  }
  if (record.won && record.final) won_us = record.final->finished_us;
}

std::string family_key(std::string_view problem_key) {
  std::string family(problem_key.substr(0, problem_key.find(' ')));
  if (!is_built_in(family)) return family;
  const std::vector<Key>& keys = find_op(family).keys().all();
  for (std::string_view rest = problem_key.substr(family.size()); !rest.empty();) {
    const std::string_view setting = rest.substr(0, rest.find(' ', 1));  // " name=value"
    const std::string_view name = setting.substr(1, setting.find('=') - 1);
    const auto is_size = [&](const Key& key) { return key.is_size && key.name == name; };
    if (std::ranges::none_of(keys, is_size)) family += setting;
    rest.remove_prefix(setting.size());
  }
  return family;
}

Gpu read_gpu(const Statement& row, int first_column) {
  const auto integer = [&](int offset) {
    return static_cast<int>(row.integer(first_column + offset));
  };
  return {row.text(first_column), integer(1), integer(2), integer(3)};
}

Inserter::Inserter(const Database& database, std::int64_t import)
    : import_(import),
      find_subject_(database,
                    "SELECT id FROM subjects WHERE (problem, gpu, arch, sm_count) = (?, ?, ?, ?)"),
      add_subject_(database, R"(
        INSERT INTO subjects (problem, gpu, arch, sm_count, shared_bytes, family)
        VALUES (?, ?, ?, ?, ?, ?))"),
      // A record that is added directly must outlive an unfinished import that holds it too.
      // The id is the hash of the row, so a stored one that differs is damaged.
      add_record_(database, R"(
        INSERT INTO records (subject, ts, id, import, timing, is_foreign, kernel, won_us, json)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (subject, ts, id) DO UPDATE
        SET import = min(import, excluded.import), json = excluded.json
        WHERE excluded.import < import OR json IS NOT excluded.json)") {}

bool Inserter::add(const Entry& entry) {
  return add_record_.run_with(subject_of(entry), entry.timestamp, entry.id, import_,
                              name_of(entry.timing), entry.is_foreign, entry.kernel, entry.won_us,
                              entry.json) > 0;
}

std::int64_t Inserter::subject_of(const Entry& entry) {
  const Gpu& gpu = entry.gpu;
  if (last_subject_ && entry.problem == last_problem_ && gpu == last_gpu_) return *last_subject_;
  last_problem_ = entry.problem;
  last_gpu_ = gpu;
  last_subject_ =
      find_subject_.with(entry.problem, gpu.name, gpu.arch, gpu.sm_count).first_integer();
  if (!last_subject_) {
    add_subject_.run_with(entry.problem, gpu.name, gpu.arch, gpu.sm_count, gpu.shared_bytes,
                          entry.is_foreign ? "" : family_key(entry.problem));
    last_subject_ = find_subject_.first_integer();
  }
  return last_subject_.value();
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
