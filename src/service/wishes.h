#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "service/settings.h"
#include "service/winners.h"

namespace tilewright::service {

// The store's wanted problems, as the service adds to them and works them off. Thread-safe.
class Wishes {
 public:
  // A caller that asks for every length must not queue a tuning for each.
  static constexpr std::size_t kMostOfAFamily = 16;  // for one kind of GPU

  explicit Wishes(Settings settings) : settings_(std::move(settings)) {}

  // Touches only memory. The next save() adds it.
  void note(const Problem& problem, const Gpu& gpu);
  void save(const Winners& winners);

  // Returns how many of them are new and found room.
  std::size_t add(const std::vector<Problem>& problems, const Gpu& gpu, const Winners& winners);
  // Oldest first, without those of ops that are unknown here.
  [[nodiscard]] std::vector<Problem> list(const Gpu& gpu) const;
  void strike_tuned(const Winners& winners);
  // As of the last change.
  [[nodiscard]] std::size_t size() const { return size_; }

  // The oldest that no other card has claimed.
  std::vector<Problem> claim(const Gpu& gpu, std::size_t most);
  void release(const std::vector<Problem>& problems, const Gpu& gpu);
  // Strikes it off. One that could not be tuned is not taken again.
  void close(const std::string& problem_key, const Gpu& gpu, bool has_winner);

 private:
  struct Noted {
    Gpu gpu;
    std::map<std::string, std::vector<Problem>> by_family{};
  };

  [[nodiscard]] bool is_hopeless(const std::string& problem_key, const Gpu& gpu);
  void recount();

  Settings settings_;
  std::mutex adding_mutex_;
  std::atomic<std::size_t> size_ = 0;

  std::mutex mutex_;
  std::map<std::string, Noted> noted_;  // by kind of GPU
  std::size_t noted_count_ = 0;
  std::set<std::string> claimed_;
  std::set<std::string> hopeless_;
};

}  // namespace tilewright::service
