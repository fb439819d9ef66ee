#pragma once

#include <string>

#include "ops/manifest/manifest_op.h"

// What a framework needs to offer a manifest's kernel as a function of its inputs.
namespace tilewright::manifest {

// A path ends in ".json". Throws ErrorKind::usage if the name already means something else.
const ManifestOp& find_or_read(const std::string& name_or_path);

// As JSON. It lasts as long as the process.
const std::string& description_of(const ManifestOp& op);

// Sets each output's dtype, shape and strides from the inputs, and gives the family. `typed` has
// constants as users type them.
Problem infer_call(const ManifestOp& op, Values typed, Arguments& arguments);

}  // namespace tilewright::manifest
