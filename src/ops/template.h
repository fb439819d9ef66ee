#pragma once

#include <string>
#include <vector>

#include "core/embedded.h"
#include "ops/space.h"

namespace tilewright {

// A kernel's source and its search space.
struct Template {
  std::string name;                 // unique within its op: "hopper"
  std::vector<EmbeddedFile> files;  // the kernel's own, then all that it includes
  std::string hash;                 // of the files, the compile options and the launch version
  Space space;
};

// A file of kernel_templates/, and then all that it includes.
std::vector<EmbeddedFile> with_includes(std::string_view path);

// kernel_templates/OP/NAME.cuh with configs/spaces/OP_NAME.json. Raise `launch_version` when the
// host code changes how the kernel is launched: that makes its records stale.
Template builtin_template(const std::string& op, const std::string& name, int launch_version);

}  // namespace tilewright
