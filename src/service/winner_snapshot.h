#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/catalog.h"

namespace tilewright::service {

// A GPU as a client names it.
struct GpuName {
  std::string name{};  // empty: as for `query` with no --gpu
  int sm_count = 0;    // tells a MIG slice from its card; 0: any
};

// Throws ErrorKind::usage for a name that is too long or holds a control character.
void check_gpu_name(const std::string& name);

bool is_among(const Gpu& gpu, const std::vector<Gpu>& gpus);

// Problem::key() of its family, and of its kin.
std::string family_of(const Problem& problem);
std::string kin_of(const Problem& problem);

// The store's winners at one moment, in memory, with the shipped ones. Thread-safe.
class WinnerSnapshot {
 public:
  WinnerSnapshot(std::vector<Gpu> local, Toolchain toolchain);
  // The earlier ones, but for those that `newer` replace. `known` is as known_gpus() gives it.
  WinnerSnapshot(const WinnerSnapshot& earlier, std::vector<Standing> newer,
                 std::vector<Gpu> known);

  [[nodiscard]] const std::vector<Gpu>& local_gpus() const { return local_; }
  [[nodiscard]] const std::vector<Gpu>& known_gpus() const { return known_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  // `problem` helps to choose one when none is named and the machine has none.
  [[nodiscard]] Gpu resolve(const GpuName& named, const Problem* problem) const;

  [[nodiscard]] Answer query(const Problem& problem, const Gpu& gpu) const;
  // The answer, if it needs no tuning. Quick where there is none.
  [[nodiscard]] std::optional<Answer> tuned(const Problem& problem, const Gpu& gpu) const;

 private:
  using Family = std::map<std::string, std::shared_ptr<const Standing>>;  // by problem and GPU

  [[nodiscard]] Catalog make_catalog() const;
  [[nodiscard]] const Standing* own_standing(const Problem& problem, const Gpu& gpu) const;
  [[nodiscard]] const Record* own_winner(const Problem& problem, const Gpu& gpu) const;
  [[nodiscard]] Gpu default_gpu(const Problem* problem) const;

  std::vector<Gpu> local_;
  std::vector<Gpu> known_;
  Toolchain toolchain_;
  std::map<std::string, std::shared_ptr<const Family>> families_;
  std::size_t size_ = 0;
  Catalog catalog_;

  mutable std::mutex mutex_;
  mutable std::map<std::string, Gpu> resolved_;  // so that an unknown name is warned of once
};

// Whether a tuning would improve on it.
bool needs_tuning(const Answer& answer);

}  // namespace tilewright::service
