#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/problem.h"
#include "ops/manifest/manifest.h"

namespace tilewright::manifest {

// Reads and checks the calls of one family. It allocates only to throw.
class Binding {
 public:
  // `problem` is any of the family. The manifest must outlive the binding.
  Binding(const Manifest& manifest, const Problem& problem);

  // Safe on arguments that have not been checked.
  [[nodiscard]] SizeValues sizes_of(const Arguments& arguments) const;

  // The call's sizes. Throws ErrorKind::usage, naming the argument. A size may be 0.
  SizeValues check(const Arguments& arguments) const;

  // Of a checked call: where each of the function's parameters lies, as the driver takes them.
  class Packed {
   public:
    Packed(const Binding& binding, const Arguments& arguments, const SizeValues& sizes);
    Packed(Packed&&) = delete;

    void** addresses() { return addresses_.data(); }

   private:
    std::array<std::int64_t, kMaxArguments> values_{};
    std::array<void*, kMaxArguments> addresses_{};
  };

 private:
  struct Expected {
    DType dtype;
    std::vector<Formula> shape;
  };

  void check_tensor(std::size_t slot, const TensorView& tensor, const SizeValues& sizes) const;
  [[nodiscard]] double number_of(std::size_t scalar, const Arguments& arguments,
                                 const SizeValues& sizes) const;

  const Manifest* manifest_;
  std::vector<Axis> places_;  // of each size
  std::vector<Expected> tensors_;
  std::vector<std::optional<Formula>> scalars_;
};

}  // namespace tilewright::manifest
