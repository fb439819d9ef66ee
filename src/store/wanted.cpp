#include "core/log.h"
#include "store/database.h"
#include "store/schema.h"
#include "store/store.h"
#include "store/wanted_file.h"

namespace tilewright {
namespace {

constexpr int kFirstSchemaWithWanted = 2;

void add_notes(const Database& database, const std::vector<WantedNote>& notes) {
  Transaction transaction(database);
  Statement add(database,
                "INSERT OR IGNORE INTO wanted (problem, gpu, arch, sm_count) VALUES (?, ?, ?, ?)");
  for (const auto& [gpu, problem] : notes)
    add.with(problem, gpu.name, gpu.arch, gpu.sm_count).run();
  Statement(database, R"(
    DELETE FROM wanted
    WHERE position NOT IN (SELECT position FROM wanted ORDER BY position DESC LIMIT ?))")
      .with(Store::kMaxWanted)
      .run();
  transaction.commit();
}

}  // namespace

void Store::add_wanted(const std::vector<Problem>& problems, const Gpu& gpu) {
  std::vector<WantedNote> notes;
  notes.reserve(problems.size());
  for (const Problem& problem : problems) notes.push_back({gpu, problem.key()});
  add_notes(writer(), notes);
}

void Store::collect_wanted() {
  try {
    drain_wanted(path_, [&](const std::vector<WantedNote>& notes) { add_notes(writer(), notes); });
  } catch (const Error& error) {
    logger().debug("the wanted problems stay in their file: {}", error.what());
  }
}

std::vector<std::string> Store::wanted(const Gpu& gpu) const {
  std::vector<std::string> keys;
  if (reader() == nullptr || schema_version(*reader()) < kFirstSchemaWithWanted) return keys;
  Statement found(
      *reader(),
      "SELECT problem FROM wanted WHERE (gpu, arch, sm_count) = (?, ?, ?) ORDER BY position");
  for (found.with(gpu.name, gpu.arch, gpu.sm_count); found.next();) keys.push_back(found.text(0));
  return keys;
}

void Store::remove_wanted(const Problem& problem, const Gpu& gpu) {
  Statement(writer(), "DELETE FROM wanted WHERE (problem, gpu, arch, sm_count) = (?, ?, ?, ?)")
      .with(problem.key(), gpu.name, gpu.arch, gpu.sm_count)
      .run();
}

}  // namespace tilewright
