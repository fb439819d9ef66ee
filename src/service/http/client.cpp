#include "service/http/client.h"

#include <httplib.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <regex>

#include "core/error.h"
#include "core/text.h"

namespace tilewright::service {
namespace {

constexpr std::chrono::seconds kConnectLimit{10};
constexpr std::chrono::minutes kSilenceLimit{10};  // our import may wait for others
constexpr std::size_t kMaxUrlBytes = 1024;
constexpr std::size_t kMaxReplyBytes = 8 << 20;

std::string escaped(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text) result += fmt::format("%{:02X}", byte);
  return result;
}

// A proxy's page is of no use on a terminal.
std::string reason_in(const std::string& body) {
  const auto json = nlohmann::json::parse(body, nullptr, false);
  const bool is_ours = json.is_object() && json.contains("error") && json["error"].is_string();
  std::string reason = is_ours ? json["error"].get<std::string>() : "is it a tilewright service?";
  std::ranges::replace_if(reason, [](unsigned char byte) { return byte < ' '; }, ' ');
  return reason;
}

class LibraryClient final : public Client {
 public:
  LibraryClient(const std::string& origin, std::string prefix, const std::string& token)
      : client_(origin), origin_(origin), prefix_(std::move(prefix)) {
    std::signal(SIGPIPE, SIG_IGN);
    client_.set_connection_timeout(kConnectLimit);
    client_.set_read_timeout(kSilenceLimit);
    client_.set_write_timeout(kSilenceLimit);
    client_.set_tcp_nodelay(true);
    if (!token.empty()) client_.set_bearer_token_auth(token);
  }

  void get(const std::string& path, const Pairs& query, const Sink& sink) override {
    httplib::Request request;
    request.method = "GET";
    request.path = prefix_ + path;
    for (char joint = '?'; const auto& [name, value] : query) {
      request.path += std::exchange(joint, '&') + name + '=' + escaped(value);
    }
    send(request, path, sink);
  }

  std::string post(const std::string& path, std::string_view type,
                   const std::string& body) override {
    httplib::Request request;
    request.method = "POST";
    request.path = prefix_ + path;
    request.set_header("Content-Type", std::string(type));
    request.body = body;
    std::string reply;
    send(request, path, [&](std::string_view bytes) { append(reply, bytes); });
    return reply;
  }

 private:
  void append(std::string& reply, std::string_view bytes) const {
    if ((reply += bytes).size() <= kMaxReplyBytes) return;
    throw Error(ErrorKind::unavailable, "{} sends a reply without end", origin_);
  }

  void send(httplib::Request& request, const std::string& path, const Sink& sink) {
    int status = 0;
    std::string refusal;
    request.response_handler = [&](const httplib::Response& response) {
      status = response.status;
      return true;
    };
    request.content_receiver = [&](const char* bytes, std::size_t size, auto /*at*/, auto /*of*/) {
      status == 200 ? sink({bytes, size}) : append(refusal, {bytes, size});
      return true;
    };
    const httplib::Result result = client_.send(request);
    const std::string attempt = fmt::format("{} {}{}{}", request.method, origin_, prefix_, path);
    if (!result) {
      const bool is_unreached = result.error() == httplib::Error::Connection;
      throw Error(ErrorKind::unavailable, "{}: {}", attempt,
                  is_unreached ? "cannot connect"
                               : "the transfer failed: " + httplib::to_string(result.error()));
    }
    if (result->status != 200) {
      throw Error(ErrorKind::unavailable, "{}: status {}: {}", attempt, result->status,
                  reason_in(refusal));
    }
  }

  httplib::Client client_;
  std::string origin_;
  std::string prefix_;
};

}  // namespace

std::unique_ptr<Client> connect_to(const std::string& url, const std::string& token) {
  static const std::regex form(
      R"((https?://)?((?:\[[0-9:]+\]|[-\w.]+)(?::(\d{1,5}))?)((?:/[-\w.~%]+)*)/?)",
      std::regex::icase);
  constexpr int kMaxPort = 65535;
  std::smatch parts;
  if (url.size() > kMaxUrlBytes || !std::regex_match(url, parts, form) ||
      (parts[3].matched && std::stoi(parts[3]) > kMaxPort)) {
    throw Error(ErrorKind::usage, "'{}' is not of the form http://HOST:PORT or https://HOST/PATH",
                url);
  }
  const std::string scheme = parts[1].matched ? lower_case(parts[1].str()) : "http://";
  return std::make_unique<LibraryClient>(scheme + parts[2].str(), parts[4], token);
}

}  // namespace tilewright::service
