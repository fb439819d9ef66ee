#pragma once

#include <memory>
#include <string>

#include "service/http/message.h"

namespace tilewright::service {

// A service at a URL. A request throws ErrorKind::unavailable unless its whole response arrives
// and has the status 200.
class Client {
 public:
  virtual ~Client() = default;
  virtual void get(const std::string& path, const Pairs& query, const Sink& sink) = 0;
  virtual std::string post(const std::string& path, std::string_view type,
                           const std::string& body) = 0;
};

// Throws ErrorKind::usage for a bad URL.
std::unique_ptr<Client> connect_to(const std::string& url, const std::string& token);

}  // namespace tilewright::service
