#pragma once

#include <memory>

#include "service/http/address.h"
#include "service/http/message.h"
#include "service/settings.h"

namespace tilewright::service {

// Serves from its construction to its destruction. One thread does all the reading and writing, and
// thread pools work the responses out.
class Server {
 public:
  static constexpr std::size_t kMaxConnections = 4096;

  Server(const Address& address, Handler& handler, const Settings& settings);
  Server(Server&&) = delete;
  ~Server();

  [[nodiscard]] Address address() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tilewright::service
