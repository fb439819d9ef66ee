#include "libtorch/dispatcher.h"

namespace tilewright::torch {

void dispatch(std::string_view op, Stack& stack) {
  const std::size_t dot = op.find('.');
  const std::string name = std::string("aten::").append(op.substr(0, dot));
  const std::string overload(dot == std::string_view::npos ? "" : op.substr(dot + 1));
  check(abi().torch_call_dispatcher(name.c_str(), overload.c_str(), stack.data(), kAbiVersion),
        name.c_str());
}

// The libraries are never deleted, as that would take their ops away.
void define_op(const char* schema, BoxedKernel kernel) {
  constexpr const char* kNamespace = "tilewright";
  const std::string name(schema, std::string_view(schema).find('('));
  Handle schemas = nullptr;
  Handle kernels = nullptr;
  const Abi& api = abi();
  check(api.aoti_torch_library_init_fragment(kNamespace, kNamespace, 0, &schemas), schema);
  check(api.aoti_torch_library_def(schemas, schema), schema);
  check(api.aoti_torch_library_init_impl(kNamespace, "CompositeExplicitAutograd", kNamespace, 0,
                                         &kernels),
        schema);
  check(api.torch_library_impl(kernels, name.c_str(), kernel, kAbiVersion), schema);
}

}  // namespace tilewright::torch
