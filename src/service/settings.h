#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace tilewright::service {

struct Settings {
  std::filesystem::path database;
  std::string host = "127.0.0.1";
  int port = 8642;  // 0: any that is free
  std::string token{};
  std::chrono::milliseconds timeout{10'000};  // with a stalled client, or a locked store
  bool tunes_when_idle = true;
};

}  // namespace tilewright::service
