#include "cli/cards.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>
#include <thread>
#include <utility>

#include "core/log.h"
#include "core/text.h"
#include "cuda/driver.h"
#include "store/staleness.h"
#include "tuner/racing.h"

namespace tilewright::cli {
namespace {

// Only its size beside the others' matters.
double effort_of(const Workload& workload, const tuner::DeviceInfo& card, const Store& store,
                 const tuner::Options& options) {
  constexpr double kToReuse = 1e-3;
  const std::optional<Record> winner = store.winner(workload.problem, card.gpu);
  if (winner && !options.is_forced && !staleness(*winner, card.toolchain).any()) return kToReuse;
  const tuner::Rules rules = tuner::rules_for(workload.conditions.load, options.is_exhaustive);
  const Problem screened = tuner::screening_workload(workload).problem;
  return tuner::estimated_seconds(rules.screening, options.most_trials,
                                  tuner::estimated_call_ms(screened, card.gpu)) +
         tuner::estimated_seconds(rules.final, rules.to_final.places + 1,
                                  tuner::estimated_call_ms(workload.problem, card.gpu));
}

// Rethrows all but a failure of the card itself.
Error as_cards_fault(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    return error;
  }
}

}  // namespace

std::vector<int> parse_devices(std::string_view text) {
  std::vector<int> devices;
  if (lower_case(text) == "all") {
    devices.resize(std::max(1, cuda::device_count()));
    std::iota(devices.begin(), devices.end(), 0);
    return devices;
  }
  const char* const end = text.data() + text.size();
  for (const char* at = text.data();; ++at) {
    int device = -1;
    at = std::from_chars(at, end, device).ptr;
    if (device < 0 || (at != end && *at != ',')) {
      throw Error(ErrorKind::usage, "--device takes 'all', or numbers such as 0 or 0,2, not '{}'",
                  text);
    }
    if (std::ranges::count(devices, device) != 0) {
      throw Error(ErrorKind::usage, "--device names {} twice", device);
    }
    devices.push_back(device);
    if (at == end) return devices;
  }
}

Cards::Card::Card(int ordinal, const RigOptions& options, const Card* sibling)
    : device(ordinal), rig(ordinal, options, sibling == nullptr ? nullptr : &sibling->rig) {}

std::vector<std::size_t> Cards::Card::give_up(const Error& error) {
  for (const std::size_t index : hand) {
    batch->results[index] = {device, {.workload = batch->workloads[index], .error = error}};
  }
  return std::exchange(hand, {});
}

Cards::Cards(const std::vector<int>& devices, const RigOptions& options) {
  for (const int device : devices) {
    cards_.emplace_back(device, options, cards_.empty() ? nullptr : &cards_.front());
  }
}

std::vector<Batch> Cards::batches() {
  std::vector<Gpu> kinds;
  for (Card& card : cards_) add_kind(kinds, card.rig.trials().info().gpu);
  std::vector<Batch> batches(kinds.size());
  std::ranges::transform(kinds, batches.begin(), [](const Gpu& gpu) { return Batch{gpu}; });
  return batches;
}

void Cards::tune(std::vector<Batch>& batches, const Settings& settings) {
  const tuner::Clock::time_point start = tuner::Clock::now();
  for (Batch& batch : batches) {
    for (Card& card : cards_) {
      if (card.rig.trials().info().gpu.is_same_kind(batch.gpu)) card.batch = &batch;
    }
    batch.results.resize(batch.workloads.size());
    std::vector<std::size_t> all(batch.workloads.size());
    std::iota(all.begin(), all.end(), 0);
    deal(batch, all, settings);
  }
  Settings round = settings;
  do {
    if (const std::optional<double> budget = settings.options.budget_seconds) {
      const double spent = tuner::Seconds(tuner::Clock::now() - start).count();
      round.options.budget_seconds = std::max(0.0, *budget - spent);
    }
    std::vector<std::jthread> threads;
    for (Card& card : cards_) {
      if (!card.hand.empty()) threads.emplace_back(play, std::ref(card), std::cref(round));
    }
  } while (hand_over_lost_work(settings));
}

// The largest piece first, each to the card with the least. Workloads that are screened as one
// problem stay together: they share records, and two cards must not hold one problem's final.
void Cards::deal(Batch& batch, const std::vector<std::size_t>& indexes, const Settings& settings) {
  struct Pile {
    double effort = 0;
    std::vector<std::size_t> indexes{};
  };
  std::vector<std::pair<double, Card*>> loads;
  for (Card& card : cards_) {
    if (card.batch == &batch && !card.failure) loads.emplace_back(0, &card);
  }
  if (loads.empty()) return;

  const Store store(settings.database, Store::Access::write);
  const tuner::DeviceInfo& info = loads.front().second->rig.trials().info();
  std::map<std::string, Pile> pile_of_problem;
  for (const std::size_t index : indexes) {
    const Workload& workload = batch.workloads[index];
    Pile& pile = pile_of_problem[tuner::screening_workload(workload).problem.key()];
    pile.indexes.push_back(index);
    if (loads.size() > 1) pile.effort += effort_of(workload, info, store, settings.options);
  }
  std::vector<Pile> piles;
  for (auto& [problem, pile] : pile_of_problem) piles.push_back(std::move(pile));
  std::ranges::stable_sort(piles, std::greater{}, &Pile::effort);
  for (const Pile& pile : piles) {
    auto& [load, card] = *std::ranges::min_element(loads, {}, &std::pair<double, Card*>::first);
    load += pile.effort;
    card->hand.insert(card->hand.end(), pile.indexes.begin(), pile.indexes.end());
  }
}

void Cards::play(Card& card, const Settings& settings) try {
  std::ranges::sort(card.hand);
  std::vector<Workload> workloads;
  for (const std::size_t index : card.hand) workloads.push_back(card.batch->workloads[index]);
  try {
    tuner::require_template(workloads, settings.options.template_name);
  } catch (const Error& error) {  // it is of an op that only other cards were dealt
    logger().error("device {}: {}", card.device, error.what());
    card.give_up(error);
    return;
  }
  Store store(settings.database, Store::Access::write);
  std::vector<tuner::Result> results =
      tuner::tune(workloads, settings.options, card.rig.trials(), store, settings.shipped,
                  *settings.progress_of(card.device));
  for (std::size_t i = 0; i < results.size(); ++i) {
    card.batch->results[card.hand[i]] = {card.device, std::move(results[i])};
  }
  card.hand.clear();
} catch (...) {
  card.failure = std::current_exception();
}

// Returns whether any card has work again. What a lost card had finished is reused from the store.
bool Cards::hand_over_lost_work(const Settings& settings) {
  const auto has_failed = [](const Card& card) { return card.failure != nullptr; };
  if (std::ranges::all_of(cards_, has_failed)) std::rethrow_exception(cards_.front().failure);
  for (Card& card : cards_) {
    if (!card.failure || card.hand.empty()) continue;
    const Error error = as_cards_fault(card.failure);
    logger().error("going on without device {}: {}", card.device, error.what());
    deal(*card.batch, card.give_up(error), settings);
  }
  return std::ranges::any_of(cards_, [](const Card& card) { return !card.hand.empty(); });
}

}  // namespace tilewright::cli
