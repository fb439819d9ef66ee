#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/op.h"

// From files to ops. A mistake throws ErrorKind::usage: "FILE: why".
namespace tilewright::manifest {

inline constexpr std::size_t kMaxManifestBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxSourceBytes = std::size_t{16} << 20;  // of all files together

std::unique_ptr<const Op> read_op(const std::filesystem::path& manifest);

// The same for a manifest whose text has been read.
std::unique_ptr<const Op> read_op(const std::filesystem::path& manifest, std::string json);

// Each folder of TILEWRIGHT_OPS, then ops/ in the user's configuration.
std::vector<std::filesystem::path> search_path();

// From the first NAME.json or NAME/NAME.json on the search path; null if there is none.
std::unique_ptr<const Op> search_for(const std::string& name);
std::vector<std::string> names_on_search_path();

// What another process needs to have the very same op, whatever has happened to its files. Empty
// for an op that is not a manifest's.
std::string_view definition_of(const Op& op);

// Adds the op to the registry, unless it is there as it is.
void define_op(std::string_view definition);

}  // namespace tilewright::manifest
