#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string_view>
#include <vector>

#include "cli/rig.h"
#include "tuner/tuner.h"

namespace tilewright::cli {

// "all", "2" or "0,2,3", as CUDA numbers them. "all" is device 0 where there is none.
std::vector<int> parse_devices(std::string_view text);

struct CardResult {
  int device = 0;
  tuner::Result result;
};

// What one kind of GPU is to tune, and then how that went, in the same order.
struct Batch {
  Gpu gpu;
  std::vector<Workload> workloads{};
  std::vector<CardResult> results{};
};

// Some GPUs of this machine, which tune side by side and share their compilers.
class Cards {
 public:
  struct Settings {
    tuner::Options options;
    std::filesystem::path database;
    const ShippedWinners* shipped = nullptr;
    std::function<std::unique_ptr<tuner::Progress>(int device)> progress_of;
  };

  // Throws as Rig does.
  Cards(const std::vector<int>& devices, const RigOptions& options);

  // An empty batch for each kind among them.
  [[nodiscard]] std::vector<Batch> batches();

  // A batch is split among the cards of its kind, and each problem is tuned wholly on one. If a
  // card cannot be used, the others of its kind take its part. Throws if no card at all can be.
  void tune(std::vector<Batch>& batches, const Settings& settings);

 private:
  struct Card {
    Card(int ordinal, const RigOptions& options, const Card* sibling);
    // Marks its hand as failed, and returns it.
    std::vector<std::size_t> give_up(const Error& error);

    int device;
    Rig rig;
    Batch* batch = nullptr;
    std::vector<std::size_t> hand{};  // the workloads that it has yet to tune, by index
    std::exception_ptr failure{};
  };

  void deal(Batch& batch, const std::vector<std::size_t>& indexes, const Settings& settings);
  static void play(Card& card, const Settings& settings);
  bool hand_over_lost_work(const Settings& settings);

  std::list<Card> cards_;
};

}  // namespace tilewright::cli
