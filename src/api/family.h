#pragma once

#include <tilewright/tilewright.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "api/answers.h"
#include "api/kernels.h"
#include "api/plan.h"
#include "api/plan_table.h"
#include "api/sizes.h"
#include "api/wanted.h"
#include "api/winners.h"
#include "cuda/cubin_cache.h"

namespace tilewright::api {

// What a store's families share.
struct Commons {
  std::uint64_t flags;
  cuda::CubinCache cubins;
  WantedNotes wanted;
  Answers answers{};
  KernelCounts kernels{};
  std::atomic<std::uint64_t> plans{};
};

// Chooses a plan for each call of one family on one device. Sizes that were tuned get their own
// winner. Others get the answer for the end of their range, so that a choice never depends on the
// order of the calls. Thread-safe; a choice that has been made is found with no lock.
class Family {
 public:
  Family(const Problem& family, int device, Gpu gpu, Commons& commons,
         std::shared_ptr<const Winners> winners);
  Family(Family&&) = delete;
  ~Family() = default;

  [[nodiscard]] const CallReader& calls() const { return calls_; }

  const TwPlan& plan(const Arguments& arguments);
  const TwPlan& plan(const Problem& problem);

  // Forgets its choices, but keeps its plans.
  void use(std::shared_ptr<const Winners> winners);

 private:
  // The sizes with a winner on this kind of GPU, in order, and each one's plan once it is chosen.
  struct Tuned {
    std::vector<Sizes> sizes;
    std::vector<std::atomic<const TwPlan*>> plans;

    // Null for sizes that were not tuned.
    std::atomic<const TwPlan*>* find(const Sizes& wanted);
  };

  [[nodiscard]] const TwPlan* chosen(const Sizes& sizes) const;
  const TwPlan& choose(const Sizes& sizes);

  // These need the mutex.
  const TwPlan& plan_of_tuned(const Sizes& sizes);
  const TwPlan& plan_of_constrained(const Sizes& sizes);
  const TwPlan& plan_of_range(Sizes end);
  void load_for_every_key_length(Sizes end);
  const TwPlan& plan_of(const Sizes& sizes, Origin at_best = Origin::exact);
  void note_wanted(const Sizes& sizes);

  const Op& op_;
  Problem family_;
  int device_;
  Gpu gpu_;
  Commons& commons_;
  SizeReader sizes_;
  CallReader calls_;
  cuda::PrimaryContext context_;
  PlanTable ranges_;
  std::atomic<Tuned*> tuned_ = nullptr;

  std::mutex mutex_;
  std::shared_ptr<const Winners> winners_;
  std::vector<std::unique_ptr<Tuned>> every_tuned_;  // a reader may still be in an old one
  std::set<std::int64_t> decode_key_lengths_;        // where tuned decoding's ranges end
  std::map<Sizes, const TwPlan*> constrained_;
  Kernels kernels_;
  std::map<const TwAnswer*, TwPlan> plans_;
};

}  // namespace tilewright::api

struct TwFamily : tilewright::api::Family {
  using Family::Family;
};
