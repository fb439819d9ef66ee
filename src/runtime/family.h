#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "core/paths.h"
#include "cuda/cubin_cache.h"
#include "runtime/chosen_plan.h"
#include "runtime/kept_answers.h"
#include "runtime/kernel_cache.h"
#include "runtime/loaded_winners.h"
#include "runtime/plan_table.h"
#include "runtime/wanted_notes.h"

namespace tilewright {

struct RuntimeOptions {
  std::filesystem::path database{};      // by default the user's store
  std::filesystem::path cubin_folder{};  // by default in the user's cache
  bool uses_shipped = true;
  bool notes_wanted = true;
  bool compiles_ahead = environment("TILEWRIGHT_COMPILE_AHEAD") != "0";  // see Menu
  bool checks_pointers = false;                                          // see Signature
};

// What a runtime's families share.
struct SharedState {
  RuntimeOptions options;
  cuda::CubinCache cubins;
  WantedNotes wanted;
  KeptAnswers answers{};
  KernelCounts kernels{};
  std::atomic<std::uint64_t> plans{};
};

// Chooses a plan for each call of one family on one device. Sizes that were tuned get their own
// winner. Others get the answer for the end of their range, if its kernel is on the menu or is the
// first call's. Thread-safe; a choice that has been made is found with no lock.
class Family {
 public:
  Family(const Problem& family, int device, Gpu gpu, SharedState& shared,
         std::shared_ptr<const LoadedWinners> winners);
  Family(Family&&) = delete;
  ~Family() = default;

  [[nodiscard]] const Signature& signature() const { return signature_; }
  // Throws if the arguments are wrong.
  [[nodiscard]] Problem problem_of(const Arguments& arguments) const;

  const ChosenPlan& plan(const Arguments& arguments);
  const ChosenPlan& plan(const Problem& problem);

  // Forgets its choices, but keeps its plans.
  void use(std::shared_ptr<const LoadedWinners> winners);

 private:
  // The sizes with a winner on this kind of GPU, in order, and each one's plan once it is chosen.
  struct Tuned {
    std::vector<CallSizes> sizes;
    std::vector<std::atomic<const ChosenPlan*>> plans;

    // Null for sizes that were not tuned.
    std::atomic<const ChosenPlan*>* find(const CallSizes& wanted);
  };

  [[nodiscard]] const ChosenPlan* chosen(const CallSizes& sizes) const;
  void compile_ahead(const CallSizes& first);
  const ChosenPlan& choose(const CallSizes& sizes);

  // These need the mutex.
  const ChosenPlan& plan_of_tuned(const CallSizes& sizes);
  const ChosenPlan& plan_of_constrained(const CallSizes& sizes);
  const ChosenPlan& plan_of_range(const CallSizes& end);
  [[nodiscard]] CallSizes standing_for(CallSizes end) const;
  void load_for_every_length(CallSizes end, std::size_t growing);
  const ChosenPlan& plan_of(const CallSizes& sizes, Origin at_best = Origin::exact);
  void note_wanted(const CallSizes& sizes);

  const Op& op_;
  Problem family_;
  int device_;
  Gpu gpu_;
  SharedState& shared_;
  std::unique_ptr<SizeReader> sizes_;
  Signature signature_;
  cuda::PrimaryContext context_;
  PlanTable ranges_;
  std::atomic<Tuned*> tuned_ = nullptr;

  std::mutex mutex_;
  std::shared_ptr<const LoadedWinners> winners_;
  std::vector<std::unique_ptr<Tuned>> every_tuned_;  // a reader may still be in an old one
  std::set<std::int64_t> grown_lengths_;             // where the tuned ranges of a growing size end
  std::map<CallSizes, const ChosenPlan*> constrained_;
  KernelCache kernels_;
  std::map<const KeptAnswer*, ChosenPlan> plans_;
};

}  // namespace tilewright
