#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "worker/compare.h"
#include "worker/inputs.h"
#include "worker/tensors.h"

namespace tilewright::worker {

// Queues one call, and returns what it allocated, in the slots that the op writes.
using Call = std::function<Tensors()>;

// Another implementation of an op. Those that PyTorch refuses throw torch::Failure when called.
struct Baseline {
  std::string name;
  // Does beforehand whatever a user would not repeat for each call, such as building a mask.
  std::function<Call(const Tensors& inputs)> bind;
  bool is_floor = false;  // it only moves the op's bytes, so its output is not checked
};

struct Output {
  std::size_t slot;
  std::string name;
  Tolerance tolerance;
  double rel_l1 = 0;  // unless 0, the most relative L1 error, for values far below `atol`
};

// What a less exact class may do to the first output, on a workload's own inputs.
struct Allowance {
  Tolerance tolerance;  // wide enough for the class's noise, yet it shows a wrong row
  double rel_l1 = 0;
  std::map<std::size_t, Tolerance> others{};  // by slot, for the other outputs that it changes
};

// How wrong a config's first output may be on each kind of input to `problem`.
struct ErrorBound {
  Problem problem;  // small, and of the same family
  std::string baseline;
  double factor = 1;  // on the baseline's relative L2 error
  std::vector<InputKind> kinds;
  std::map<InputKind, double> rel_l1{};  // a kind that is here has this limit instead
};

// What the worker knows of an op.
class Harness {
 public:
  virtual ~Harness() = default;

  // Equal options give equal inputs. See `with_outputs` for the rest of a call's tensors.
  [[nodiscard]] virtual Tensors inputs(const Problem& problem,
                                       const InputOptions& options) const = 0;
  // The inputs that a model would not find in the L2, and of which timing therefore keeps copies.
  [[nodiscard]] virtual std::vector<std::size_t> streamed_slots() const = 0;

  // Inputs with other lengths, on which every other timed call runs; or none. They share `inputs`'
  // values.
  [[nodiscard]] virtual std::optional<Tensors> other_lengths(const Problem& /*problem*/,
                                                             const Tensors& /*inputs*/) const {
    return std::nullopt;
  }

  [[nodiscard]] virtual std::string_view reference_name() const = 0;
  // The outputs in their slots. `fp64` asks for the most exact answer that the op defines.
  [[nodiscard]] virtual Tensors reference(const Problem& problem, const Tensors& inputs,
                                          bool fp64) const = 0;
  [[nodiscard]] virtual std::vector<Output> outputs(const Problem& problem) const = 0;

  // Those that can express the problem, the ones most worth racing first.
  [[nodiscard]] virtual std::vector<Baseline> baselines(const Problem& problem) const = 0;

  // `precision` is a config's own class. Without an allowance, the tolerances of outputs() hold.
  [[nodiscard]] virtual std::optional<Allowance> allowance(std::string_view /*precision*/) const {
    return std::nullopt;
  }
  [[nodiscard]] virtual std::optional<ErrorBound> error_bound(
      const Problem& /*problem*/, std::string_view /*precision*/) const {
    return std::nullopt;
  }
};

// Throws ErrorKind::unsupported if the op has none.
const Harness& find_harness(std::string_view op);

}  // namespace tilewright::worker
