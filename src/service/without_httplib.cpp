// Built in place of protocol.cpp and client.cpp where there is no cpp-httplib.

#include "service/client.h"
#include "service/protocol.h"

namespace tilewright::service {
namespace {

[[noreturn]] void refuse() {
  throw Error(ErrorKind::unavailable,
              "this tilewright was built without cpp-httplib; install libcpp-httplib-dev and "
              "pkgconf, and build again");
}

}  // namespace

Protocol http_protocol(Handler& /*handler*/) { refuse(); }

std::unique_ptr<Client> connect_to(const std::string& /*url*/, const std::string& /*token*/) {
  refuse();
}

}  // namespace tilewright::service
