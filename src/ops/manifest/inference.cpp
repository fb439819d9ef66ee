#include "ops/manifest/inference.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/names.h"
#include "core/text.h"
#include "ops/added_ops.h"
#include "ops/manifest/loading.h"
#include "ops/registry.h"
#include "ops/tensor_check.h"

namespace tilewright::manifest {
namespace {

nlohmann::json describe(const Tensor& tensor, const Manifest& manifest) {
  std::vector<std::string> shape;
  for (const Formula& length : tensor.shape) {
    const auto key = std::ranges::find_if(
        manifest.keys, [&](const Key& each) { return length.is_just(each.name); });
    shape.push_back(key == manifest.keys.end() ? lower_case(length.text()) : key->name);
  }
  return {{"name", tensor.name},
          {"dtype", tensor.dtype},
          {"shape", shape},
          {"role", names_of(Role{}).at(static_cast<std::size_t>(tensor.role))}};
}

// From the first input that has the key as its dtype, or as a whole axis.
std::optional<Value> shown_value(const Manifest& manifest, const Key& key,
                                 const Arguments& arguments) {
  for (std::size_t slot = 0; slot < manifest.tensors.size(); ++slot) {
    const Tensor& declared = manifest.tensors[slot];
    const TensorView& given = arguments.tensors.at(slot);
    if (declared.role == Role::output) continue;
    if (given.rank != std::ssize(declared.shape)) {
      throw Error(ErrorKind::usage, "{} must have {} dimensions, not {}", declared.name,
                  declared.shape.size(), given.rank);
    }
    if (declared.dtype == key.name) return std::string(dtype_name(given.dtype));
    for (std::size_t axis = 0; axis < declared.shape.size(); ++axis) {
      if (declared.shape[axis].is_just(key.name)) return size_at(given, axis);
    }
  }
  return std::nullopt;
}

}  // namespace

const ManifestOp& find_or_read(const std::string& name_or_path) {
  const Op* op = nullptr;
  if (lower_case(name_or_path).ends_with(".json")) {
    std::unique_ptr<const Op> read = read_op(name_or_path);
    op = added_op(read->name());
    if (op != nullptr && definition_of(*op) != definition_of(*read)) {
      throw Error(ErrorKind::usage,
                  "{}: this process has read another '{}'; rename the op, or restart", name_or_path,
                  op->name());
    }
    if (op == nullptr) op = &add_op(std::move(read));
  } else {
    op = &find_op(name_or_path);
  }
  if (const ManifestOp* own = ManifestOp::of(*op)) return *own;
  throw Error(ErrorKind::usage, "{} is built in, and has no manifest", op->name());
}

const std::string& description_of(const ManifestOp& op) {
  const Manifest& manifest = op.manifest();
  nlohmann::json made{
      {"op", manifest.op}, {"hash", op.templates().front().hash}, {"sizes", manifest.sizes}};
  made["constants"] = nlohmann::json::array();
  for (const Key& key : manifest.keys) {
    if (!key.is_size) made["constants"].push_back(key.name);
  }
  for (const auto& [is_tensor, index] : manifest.arguments) {
    if (is_tensor) {
      made["arguments"].push_back(describe(manifest.tensors[index], manifest));
    } else if (const Scalar& scalar = manifest.scalars[index]; scalar.is_passed()) {
      made["arguments"].push_back({{"name", scalar.name}, {"dtype", dtype_name(scalar.dtype)}});
    }
  }
  static std::mutex mutex;
  static auto& kept = *new std::map<const Op*, std::string>;
  const std::scoped_lock lock(mutex);
  return kept.try_emplace(&op, made.dump()).first->second;
}

Problem infer_call(const ManifestOp& op, Values typed, Arguments& arguments) {
  const Manifest& manifest = op.manifest();
  SizeValues sizes{};
  for (std::size_t index = 0; const Key& key : manifest.keys) {
    const std::optional<Value> shown = shown_value(manifest, key, arguments);
    if (!key.is_size) {
      if (shown) typed.try_emplace(key.name, *shown);
      continue;
    }
    if (!shown)
      throw Error(ErrorKind::usage, "no input of {} shows its size '{}'", op.name(), key.name);
    sizes.at(index++) = std::get<std::int64_t>(*shown);
    typed[key.name] = key.least;
  }
  const Problem smallest{op.name(), op.keys().parse(op.name(), typed)};
  const Parameters constants = manifest.constants(smallest);
  for (std::size_t slot = 0; slot < manifest.tensors.size(); ++slot) {
    const Tensor& declared = manifest.tensors[slot];
    if (declared.role != Role::output) continue;
    TensorView& output = arguments.tensors.at(slot);
    output = {.dtype = manifest.dtype_of(declared, smallest),
              .rank = static_cast<int>(declared.shape.size())};
    std::int64_t stride = 1;
    for (std::size_t axis = declared.shape.size(); axis-- > 0;) {
      output.shape.at(axis) =
          declared.shape[axis].bound(constants, manifest.sizes).within(0, kMaxSize, sizes);
      output.strides.at(axis) = stride;
      if (__builtin_mul_overflow(stride, std::max<std::int64_t>(output.shape.at(axis), 1),
                                 &stride)) {
        throw Error(ErrorKind::usage, "{} would have too many elements", declared.name);
      }
    }
  }
  return op.keys().family(smallest);
}

}  // namespace tilewright::manifest
