#include "api/family.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "ops/registry.h"

namespace tilewright::api {
namespace {

// Stands for every length of keys while no decoding has been tuned.
constexpr std::int64_t kUsualKeyLength = 4096;
constexpr std::size_t kMostConstrainedSizes = 1 << 16;

}  // namespace

Family::Family(const Problem& family, int device, Gpu gpu, Commons& commons,
               std::shared_ptr<const Winners> winners)
    : op_(find_op(family.op)),
      family_(family),
      device_(device),
      gpu_(std::move(gpu)),
      commons_(commons),
      sizes_(family),
      calls_(sizes_.smallest_problem(), device, (commons.flags & TW_CHECK_POINTERS) != 0),
      context_(device),
      kernels_(gpu_, context_, commons.cubins, commons.kernels) {
  use(std::move(winners));
}

const TwPlan& Family::plan(const Arguments& arguments) {
  const Sizes sizes = sizes_.of(arguments);
  if (const TwPlan* plan = chosen(sizes)) return *plan;
  sizes_.check(arguments);  // a wrong call should cost no compile and leave no note
  return choose(sizes);
}

const TwPlan& Family::plan(const Problem& problem) { return choose(sizes_.of(problem)); }

void Family::use(std::shared_ptr<const Winners> winners) {
  std::set<Sizes> tuned_here;
  std::set<std::int64_t> key_lengths;
  for (const auto& [problem, gpu] : winners->catalog().tuned_in_family(sizes_.smallest_problem())) {
    const Sizes sizes = sizes_.of(problem);
    if (gpu.is_same_kind(gpu_)) tuned_here.insert(sizes);
    if (sizes.is_decoding()) key_lengths.insert(end_of_range(sizes).kv_len);
  }
  if (key_lengths.empty()) key_lengths.insert(kUsualKeyLength);

  const std::scoped_lock lock(mutex_);
  winners_ = std::move(winners);
  decode_key_lengths_ = std::move(key_lengths);
  if (every_tuned_.empty() || !std::ranges::equal(every_tuned_.back()->sizes, tuned_here)) {
    every_tuned_.push_back(
        std::make_unique<Tuned>(Tuned{{tuned_here.begin(), tuned_here.end()},
                                      std::vector<std::atomic<const TwPlan*>>(tuned_here.size())}));
    tuned_ = every_tuned_.back().get();
  }
  for (std::atomic<const TwPlan*>& plan : every_tuned_.back()->plans) plan = nullptr;
  ranges_.clear();
  constrained_.clear();
}

std::atomic<const TwPlan*>* Family::Tuned::find(const Sizes& wanted) {
  const auto found = std::ranges::lower_bound(sizes, wanted);
  return found != sizes.end() && *found == wanted ? &plans[found - sizes.begin()] : nullptr;
}

const TwPlan* Family::chosen(const Sizes& sizes) const {
  if (const auto* slot = tuned_.load()->find(sizes)) return *slot;
  return ranges_.find(key_of_range(end_of_range(sizes)));
}

const TwPlan& Family::choose(const Sizes& sizes) {
  const std::scoped_lock lock(mutex_);
  const Sizes end = end_of_range(sizes);
  if (sizes.is_decoding()) load_for_every_key_length(end);
  if (tuned_.load()->find(sizes) != nullptr) {
    const TwPlan& plan = plan_of_tuned(sizes);
    if (plan.answer.origin != TW_ORIGIN_EXACT || (plan.answer.stale & TW_STALE_TEMPLATE) != 0) {
      note_wanted(sizes);
    }
    return *(*tuned_.load()->find(sizes) = &plan);
  }
  if (sizes_.is_constrained()) return plan_of_constrained(sizes);
  if (const TwPlan* plan = ranges_.find(key_of_range(end))) return *plan;
  const TwPlan& plan = plan_of_range(end);
  ranges_.insert(key_of_range(end), &plan);
  note_wanted(sizes);
  return plan;
}

const TwPlan& Family::plan_of_tuned(const Sizes& sizes) {
  if (const TwPlan* plan = chosen(sizes)) return *plan;
  return plan_of(sizes);
}

// Where a tile must divide a size, no plan serves a whole range.
const TwPlan& Family::plan_of_constrained(const Sizes& sizes) {
  if (const auto found = constrained_.find(sizes); found != constrained_.end()) {
    return *found->second;
  }
  const TwPlan& plan = plan_of(sizes);
  if (constrained_.size() == kMostConstrainedSizes) constrained_.clear();
  constrained_.emplace(sizes, &plan);
  note_wanted(sizes);
  return plan;
}

const TwPlan& Family::plan_of_range(Sizes end) {
  if (end.is_decoding()) {
    const auto doublings_away = [&](std::int64_t length) {
      return std::max(length, end.kv_len) / std::min(length, end.kv_len);
    };
    end.kv_len = std::ranges::min(decode_key_lengths_, {}, doublings_away);
  }
  // It may be exact for the range's end, which is not what was asked.
  return plan_of(end, Origin::nearest);
}

// A decode loop will pass through the other lengths, and must not stop there to compile.
void Family::load_for_every_key_length(Sizes end) {
  const auto key_of_loop = [](Sizes sizes) {
    constexpr std::uint64_t kApartFromRanges = std::uint64_t{1} << 63;
    sizes.kv_len = 0;
    return key_of_range(end_of_range(sizes)) | kApartFromRanges;
  };
  const std::uint64_t loop = key_of_loop(end);
  if (ranges_.find(loop) != nullptr) return;
  for (const Sizes& tuned : tuned_.load()->sizes) {
    if (key_of_loop(tuned) == loop) plan_of_tuned(tuned);
  }
  const TwPlan* last = nullptr;
  for (const std::int64_t length : decode_key_lengths_) {
    end.kv_len = length;
    last = &plan_of_range(end);
  }
  ranges_.insert(loop, last);
}

const TwPlan& Family::plan_of(const Sizes& sizes, Origin at_best) {
  const Problem problem = sizes_.problem(sizes);
  auto [answer, kernel] = kernels_.serve(winners_->catalog(), problem);
  answer.origin = std::max(answer.origin, at_best);
  const TwAnswer& kept = commons_.answers.keep(answer, problem);
  const auto [place, is_new] = plans_.try_emplace(&kept, TwPlan{kernel, kept, calls_, context_});
  if (is_new) ++commons_.plans;
  return place->second;
}

void Family::note_wanted(const Sizes& sizes) {
  if ((commons_.flags & TW_NO_WANTED) != 0) return;
  try {
    const Problem problem = op_.parse(sizes_.problem(sizes).values);
    const bool was_empty = sizes_.of(problem) != sizes;
    if (!was_empty) commons_.wanted.add({device_, gpu_, family_, problem});
  } catch (const Error& error) {
    logger().debug("a call cannot be tuned: {}", error.what());
  }
}

}  // namespace tilewright::api
