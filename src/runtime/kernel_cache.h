#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/context.h"
#include "runtime/catalog.h"
#include "runtime/first_use_check.h"
#include "runtime/menu.h"

namespace tilewright {

struct KernelCounts {
  std::atomic<std::uint64_t> compiles{}, loads{};
};

// One family's loaded kernels on one device. None is given out before it has passed a check there.
// One thread at a time may use it.
class KernelCache {
 public:
  // All but the GPU must outlive it.
  KernelCache(const Gpu& gpu, const cuda::PrimaryContext& context, const cuda::CubinCache& cubins,
              KernelCounts& counts);

  struct Served {
    Answer answer;
    const Plan& kernel;
  };
  // The catalog's best answer whose kernel passes. It is compiled and loaded unless it has been.
  // Once there is a menu, the best of that stands in for a kernel that would need a compile.
  Served serve(const Catalog& catalog, const Problem& problem);

  // Compiles, side by side, what the cache lacks of the menu and of the first problem's own answer.
  void prepare(Menu menu, const Catalog& catalog, const Problem& first);
  [[nodiscard]] bool has_menu() const { return menu_.has_value(); }
  void forget_menu() { menu_.reset(); }

 private:
  [[nodiscard]] bool needs_a_stand_in(const Config& config, const Problem& problem) const;
  [[nodiscard]] bool is_cached(const Menu::Entry& entry) const;
  void compile(const std::vector<cuda::KernelSource>& sources, const Problem& problem);
  void load(const Answer& answer, const Problem& problem);
  void reject(const Config& config);

  Gpu gpu_;
  const cuda::PrimaryContext& context_;
  const cuda::CubinCache& cubins_;
  KernelCounts& counts_;
  FirstUseCheck check_;
  // By config. Those that failed stay too, since unloading would end a graph's capture.
  std::map<std::string, std::unique_ptr<Plan>> loaded_;
  std::optional<Menu> menu_;
  std::map<std::string, std::string> unloaded_;  // cubins that were just compiled, by their keys
  Rejected rejected_;
  std::map<std::string, int> failures_;  // by template
};

}  // namespace tilewright
