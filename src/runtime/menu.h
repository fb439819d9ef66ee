#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuda/cubin_cache.h"
#include "ops/op.h"
#include "runtime/catalog.h"

namespace tilewright {

// A few configs that between them serve every size of a family well. They are compiled at its first
// call, so that no later one stops to compile.
class Menu {
 public:
  struct Entry {
    Problem problem;  // one for which the config is legal
    Config config;
  };

  // It has each winner of the family, and what the catalog gives the typical sizes unless an
  // earlier entry comes close. Choosing takes a tenth of a second, so the cache keeps the result.
  Menu(const SizeReader& sizes, const Catalog& catalog, const Gpu& gpu,
       const cuda::CubinCache& cache);

  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }
  // Equal for menus that were chosen from the same winners, for the same family and GPU.
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool has(const Config& config) const;
  // The legal entry that the op's cost model puts first. Empty without either.
  [[nodiscard]] std::optional<Config> best(const Problem& problem, const Gpu& gpu,
                                           const Rejected& rejected = {}) const;

  template <class Predicate>
  void drop_if(Predicate predicate) {
    std::erase_if(entries_, predicate);
  }

 private:
  void choose(const SizeReader& sizes, const Catalog& catalog, const Gpu& gpu);

  std::string key_;
  std::vector<Entry> entries_;
};

}  // namespace tilewright
