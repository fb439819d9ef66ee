#include "store/database.h"
#include "store/schema.h"
#include "store/store.h"

namespace tilewright {
namespace {

constexpr int kFirstSchemaWithWanted = 2;

}  // namespace

void Store::add_wanted(const std::vector<Problem>& problems, const Gpu& gpu) {
  Transaction transaction(writer());
  Statement add(writer(),
                "INSERT OR IGNORE INTO wanted (problem, gpu, arch, sm_count) VALUES (?, ?, ?, ?)");
  for (const Problem& problem : problems) {
    add.with(problem.key(), gpu.name, gpu.arch, gpu.sm_count).run();
  }
  Statement(writer(), R"(
    DELETE FROM wanted
    WHERE position NOT IN (SELECT position FROM wanted ORDER BY position DESC LIMIT ?))")
      .with(kMaxWanted)
      .run();
  transaction.commit();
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
