#include "runtime/family.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// Stands for every value of a growing size while none has been tuned.
constexpr std::int64_t kUsualLength = 4096;
constexpr std::size_t kMostConstrainedSizes = 1 << 16;

}  // namespace

Family::Family(const Problem& family, int device, Gpu gpu, SharedState& shared,
               std::shared_ptr<const LoadedWinners> winners)
    : op_(find_op(family.op)),
      family_(family),
      device_(device),
      gpu_(std::move(gpu)),
      shared_(shared),
      sizes_(op_.size_reader(family)),
      signature_(Signature::of(sizes_->smallest_problem(), device, shared.options.checks_pointers)),
      context_(device),
      kernels_(gpu_, context_, shared.cubins, shared.kernels) {
  use(std::move(winners));
}

Problem Family::problem_of(const Arguments& arguments) const {
  sizes_->check(arguments);
  return sizes_->problem(sizes_->of_call(arguments));
}

const ChosenPlan& Family::plan(const Arguments& arguments) {
  const CallSizes sizes = sizes_->of_call(arguments);
  if (const ChosenPlan* plan = chosen(sizes)) return *plan;
  sizes_->check(arguments);  // a wrong call should cost no compile and leave no note
  if (shared_.options.compiles_ahead) compile_ahead(sizes);
  return choose(sizes);
}

const ChosenPlan& Family::plan(const Problem& problem) {
  return choose(sizes_->of_problem(problem));
}

void Family::use(std::shared_ptr<const LoadedWinners> winners) {
  std::set<CallSizes> tuned_here;
  std::set<std::int64_t> lengths;
  for (const auto& [problem, gpu] :
       winners->catalog().tuned_in_family(sizes_->smallest_problem())) {
    const CallSizes sizes = sizes_->of_problem(problem);
    if (gpu.is_same_kind(gpu_)) tuned_here.insert(sizes);
    if (const auto growing = sizes_->growing(sizes))
      lengths.insert(sizes_->end_of_range(sizes)[*growing]);
  }
  if (lengths.empty()) lengths.insert(kUsualLength);

  const std::scoped_lock lock(mutex_);
  winners_ = std::move(winners);
  grown_lengths_ = std::move(lengths);
  if (every_tuned_.empty() || !std::ranges::equal(every_tuned_.back()->sizes, tuned_here)) {
    every_tuned_.push_back(std::make_unique<Tuned>(
        Tuned{{tuned_here.begin(), tuned_here.end()},
              std::vector<std::atomic<const ChosenPlan*>>(tuned_here.size())}));
    tuned_ = every_tuned_.back().get();
  }
  for (std::atomic<const ChosenPlan*>& plan : every_tuned_.back()->plans) plan = nullptr;
  ranges_.clear();
  constrained_.clear();
  kernels_.forget_menu();
}

std::atomic<const ChosenPlan*>* Family::Tuned::find(const CallSizes& wanted) {
  const auto found = std::ranges::lower_bound(sizes, wanted);
  return found != sizes.end() && *found == wanted ? &plans[found - sizes.begin()] : nullptr;
}

const ChosenPlan* Family::chosen(const CallSizes& sizes) const {
  if (const auto* slot = tuned_.load()->find(sizes)) return *slot;
  return ranges_.find(key_of_range(sizes_->end_of_range(sizes)));
}

void Family::compile_ahead(const CallSizes& first) {
  const std::scoped_lock lock(mutex_);
  if (kernels_.has_menu()) return;
  const bool is_exact = sizes_->is_constrained() || tuned_.load()->find(first) != nullptr;
  const Catalog& catalog = winners_->catalog();
  kernels_.prepare(Menu(*sizes_, catalog, gpu_, shared_.cubins), catalog,
                   sizes_->problem(is_exact ? first : standing_for(sizes_->end_of_range(first))));
}

const ChosenPlan& Family::choose(const CallSizes& sizes) {
  const std::scoped_lock lock(mutex_);
  const CallSizes end = sizes_->end_of_range(sizes);
  if (const auto growing = sizes_->growing(sizes)) load_for_every_length(end, *growing);
  if (tuned_.load()->find(sizes) != nullptr) {
    const ChosenPlan& plan = plan_of_tuned(sizes);
    if (plan.answer.origin != Origin::exact || plan.answer.is_template_stale) {
      note_wanted(sizes);
    }
    return *(*tuned_.load()->find(sizes) = &plan);
  }
  if (sizes_->is_constrained()) return plan_of_constrained(sizes);
  if (const ChosenPlan* plan = ranges_.find(key_of_range(end))) return *plan;
  const ChosenPlan& plan = plan_of_range(end);
  ranges_.insert(key_of_range(end), &plan);
  note_wanted(sizes);
  return plan;
}

const ChosenPlan& Family::plan_of_tuned(const CallSizes& sizes) {
  if (const ChosenPlan* plan = chosen(sizes)) return *plan;
  return plan_of(sizes);
}

// Where a tile must divide a size, no plan serves a whole range.
const ChosenPlan& Family::plan_of_constrained(const CallSizes& sizes) {
  if (const auto found = constrained_.find(sizes); found != constrained_.end()) {
    return *found->second;
  }
  const ChosenPlan& plan = plan_of(sizes);
  if (constrained_.size() == kMostConstrainedSizes) constrained_.clear();
  constrained_.emplace(sizes, &plan);
  note_wanted(sizes);
  return plan;
}

CallSizes Family::standing_for(CallSizes end) const {
  if (const auto growing = sizes_->growing(end)) {
    std::int64_t& grown = end[*growing];
    const auto doublings_away = [&](std::int64_t length) {
      return std::max(length, grown) / std::min(length, grown);
    };
    grown = std::ranges::min(grown_lengths_, {}, doublings_away);
  }
  return end;
}

const ChosenPlan& Family::plan_of_range(const CallSizes& end) {
  // It may be exact for the range's end, which is not what was asked.
  return plan_of(standing_for(end), Origin::nearest);
}

// A decode loop will pass through the other lengths, and must not stop there to compile.
void Family::load_for_every_length(CallSizes end, std::size_t growing) {
  const auto key_of_loop = [&](CallSizes sizes) {
    constexpr std::uint64_t kApartFromRanges = std::uint64_t{1} << 63;
    sizes[growing] = 0;
    return key_of_range(sizes_->end_of_range(sizes)) | kApartFromRanges;
  };
  const std::uint64_t loop = key_of_loop(end);
  if (ranges_.find(loop) != nullptr) return;
  for (const CallSizes& tuned : tuned_.load()->sizes) {
    if (key_of_loop(tuned) == loop) plan_of_tuned(tuned);
  }
  const ChosenPlan* last = nullptr;
  for (const std::int64_t length : grown_lengths_) {
    end[growing] = length;
    last = &plan_of_range(end);
  }
  ranges_.insert(loop, last);
}

const ChosenPlan& Family::plan_of(const CallSizes& sizes, Origin at_best) {
  const Problem problem = sizes_->problem(sizes);
  auto [answer, kernel] = kernels_.serve(winners_->catalog(), problem);
  answer.origin = std::max(answer.origin, at_best);
  const KeptAnswer& kept = shared_.answers.keep(answer, problem);
  const auto [place, is_new] =
      plans_.try_emplace(&kept, ChosenPlan{kernel, kept, signature_, context_});
  if (is_new) ++shared_.plans;
  return place->second;
}

void Family::note_wanted(const CallSizes& sizes) {
  if (!shared_.options.notes_wanted) return;
  try {
    const Problem problem = op_.parse(sizes_->problem(sizes).values);
    const bool was_empty = sizes_->of_problem(problem) != sizes;
    if (!was_empty) shared_.wanted.add({device_, gpu_, family_, problem});
  } catch (const Error& error) {
    logger().debug("a call cannot be tuned: {}", error.what());
  }
}

}  // namespace tilewright
