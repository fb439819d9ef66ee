#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attention/parameters.cuh"
#include "ops/attention/attention.h"

namespace tilewright::attention {

// An option whose whole effect on the kernels is a variant. Its row is all that the host needs to
// compile it in, to check and pass its arguments, and to make up inputs for it.
struct Variant {
  // Floats, in fp32 or the inputs' dtype. It bears the option's name.
  struct Tensor {
    [[nodiscard]] std::vector<std::int64_t> sizes(const Shape& shape) const;

    Slot slot;
    std::vector<int Shape::*> axes;
    double least, beyond;  // of made-up values. On normal inputs, ignoring them must show.
  };
  struct Number {
    Scalar slot;
    double typical;  // for tunings
    double strong;   // for the first-use check: on normal inputs, ignoring it must show
    // Throws for a value that the variant cannot take, else gives its VariantArguments::scalars.
    std::array<float, 2> (*prepare)(double given);
  };

  // What a template must support for it: "score_variants" or "row_variants".
  std::string_view hook;
  std::optional<Tensor> tensor{};
  std::optional<Number> number{};
};

// A feature that a problem can turn on. A template serves it only if its space says so.
struct Option {
  Key key;
  bool keeps_tiles_equal = false;
  // Adds the tensors that it brings. A variant's own is added without this.
  void (*add_buffers)(const Shape&, std::vector<Buffer>&) = nullptr;
  // The option `name` is the struct Name of kernel_templates/attention/variants/name.cuh.
  std::optional<Variant> variant{};

  // Its name in a space's `supports`.
  [[nodiscard]] std::string_view feature() const { return variant ? variant->hook : key.name; }
};

// Variants apply in this order.
std::span<const Option> all_options();

// See Shape::options.
std::uint32_t options_of(const Problem& problem);

template <class Visit>
void for_each_option(std::uint32_t options, Visit visit) {
  for (const Option& option : all_options()) {
    if ((options & 1U) != 0) visit(option);
    options >>= 1U;
  }
}

// Has a kernel apply the variants among these options, and then the user's. Throws
// ErrorKind::unsupported if the options ask for that, and it is null.
Prelude prelude_of(std::uint32_t options, const UserVariant* user);

// All that a prelude may include.
std::vector<std::string> variant_files();

}  // namespace tilewright::attention
