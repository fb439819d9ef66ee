#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/op.h"
#include "tuner/search.h"
#include "tuner/tuner.h"

namespace tilewright::tuner {

// The configs that a tuning chooses among, the default first. That is every legal one, unless they
// are too many to list in good time. Then it is a random sample, which grows around what is fast.
class Candidates {
 public:
  static constexpr std::size_t kMostListed = 5000;

  // Throws ErrorKind::unsupported if there is none.
  Candidates(const Workload& workload, const Gpu& gpu, const Options& options);

  [[nodiscard]] const std::vector<Config>& configs() const { return configs_; }
  [[nodiscard]] bool is_whole() const { return unlisted_ == 0; }
  // An estimate, unless it is whole.
  [[nodiscard]] std::size_t legal() const { return configs_.size() + unlisted_; }
  [[nodiscard]] std::optional<std::size_t> index_of(const Config& config) const;

  // Of any template. It must be legal.
  void add(Config config);
  // Whether it is a candidate. A sample takes in what it left out only by chance.
  bool admit(const Config& config);
  // Those that differ from it in one parameter. False if none was new.
  bool add_neighbours(const Config& config);

  // One axis for the template, and one for each parameter of any template.
  [[nodiscard]] std::vector<Search::Point> points() const;

 private:
  void add_template(const Template& source, const Options& options, std::uint64_t seed);

  const Op* op_;
  Parameters facts_;
  std::vector<const Template*> sampled_;
  std::vector<Config> configs_;
  std::map<std::string, std::size_t> indices_;  // by key
  std::size_t unlisted_ = 0;
};

}  // namespace tilewright::tuner
