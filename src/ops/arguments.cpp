#include "ops/arguments.h"

#include "core/names.h"

namespace tilewright {

std::string_view dtype_name(DType dtype) { return name_of(dtype); }

int dtype_bytes(DType dtype) {
  constexpr std::array kBytes{2, 2, 4, 4, 8, 1, 1};
  return kBytes.at(static_cast<std::size_t>(dtype));
}

DType parse_dtype(std::string_view name) { return parse_name<DType>(name, "dtype"); }

}  // namespace tilewright
