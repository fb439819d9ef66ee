#include "core/config.h"

#include "core/error.h"

namespace tilewright {

std::string Config::key() const {
  std::string key = template_name;
  for (const auto& [name, value] : parameters)
    ((key += ' ') += name) += '=' + std::to_string(value);
  return key;
}

int Config::at(std::string_view name) const {
  const auto found = parameters.find(name);
  if (found == parameters.end()) {
    throw Error(ErrorKind::usage, "the config '{}' has no parameter '{}'", key(), name);
  }
  return static_cast<int>(found->second);
}

}  // namespace tilewright
