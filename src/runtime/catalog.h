#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/record.h"
#include "runtime/shipped.h"
#include "store/staleness.h"
#include "store/store.h"

namespace tilewright {

// Where an answer comes from, the best first.
enum class Origin : std::uint8_t { exact, nearest, other_gpu, default_config };
constexpr std::array<std::string_view, 4> names_of(Origin) {
  return {"exact", "nearest", "other_gpu", "default"};
}

struct Answer {
  Origin origin = Origin::default_config;
  Config config;  // legal for the problem and GPU that were asked about
  Staleness stale{};
  std::optional<Record> from{};  // the winner that it was taken from
  bool is_shipped = false;
};

// The keys of configs, and the names of whole templates, that an answer must not hold.
using Rejected = std::set<std::string, std::less<>>;
bool is_among(const Config& config, const Rejected& rejected);

// Answers queries from a store's winners and the shipped ones. It never tunes or compiles. A
// family's winners are read once and kept until reload(); those of its kin and of its more exact
// classes count among them. A config whose newest check failed is passed over. Thread-safe.
class Catalog {
 public:
  // Either source may be null; both must outlive the catalog.
  Catalog(const Store* store, const ShippedWinners* shipped, Toolchain toolchain);
  // With a source in place of a store. It gives the winners of a problem's kin, on every GPU,
  // and the failures too: the records of its Standings.
  using WinnerSource = std::function<std::vector<Record>(const Problem&)>;
  Catalog(WinnerSource own, const ShippedWinners* shipped, Toolchain toolchain);

  // Throws ErrorKind::unsupported if no template serves the problem on this GPU, and
  // ErrorKind::device if all that do are rejected.
  [[nodiscard]] Answer query(const Problem& problem, const Gpu& gpu,
                             const Rejected& rejected = {}) const;

  // The configs of up to `count` best answers, each once, without the default: where a search
  // should start.
  [[nodiscard]] std::vector<Config> hints(const Problem& problem, const Gpu& gpu,
                                          std::size_t count) const;

  // The GPUs with a winner in this problem's family, the store's first. A card is ahead of its
  // slices.
  [[nodiscard]] std::vector<Gpu> gpus_of_family(const Problem& problem) const;

  struct Tuned {
    Problem problem;
    Gpu gpu;
  };
  // What each winner in this problem's family was tuned for.
  [[nodiscard]] std::vector<Tuned> tuned_in_family(const Problem& problem) const;

  // It changes whenever the answers in this problem's family may.
  [[nodiscard]] std::string fingerprint(const Problem& problem) const;

  // Lets later queries see finals that were added since.
  void reload();

 private:
  struct Winner {
    Record record;
    Staleness stale;
    bool is_shipped;
  };
  struct Family {
    std::vector<Winner> winners;
    std::vector<Record> failures;

    // `exact` is the winner that the config comes from, if that was tuned for this very question.
    [[nodiscard]] bool bars(const Config& config, const Problem& problem, const Gpu& gpu,
                            const Record* exact = nullptr) const;
  };

  [[nodiscard]] std::shared_ptr<const Family> family_of(const Problem& problem) const;
  [[nodiscard]] Config default_config(const Problem& problem, const Gpu& gpu,
                                      const Rejected& rejected) const;
  [[nodiscard]] std::vector<Answer> best_answers(const Problem& problem, const Gpu& gpu,
                                                 std::size_t count, const Rejected& rejected) const;

  WinnerSource own_;
  const ShippedWinners* shipped_;
  Toolchain toolchain_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const Family>> families_;
};

}  // namespace tilewright
